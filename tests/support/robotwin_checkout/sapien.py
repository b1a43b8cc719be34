class render:
    shader = None

    @classmethod
    def set_camera_shader_dir(cls, name):
        cls.shader = name
