"""Has the correction for aloha-agilex. Like RoboTwin's, it hides cuRobo's errors."""

import traceback

try:
    from curobo import MotionGen

    class CuroboPlanner:
        def __init__(self, root, joints, all_joints, yml_path):
            pass

        def plan_batch(self, qpos, poses, constraint_pose=None, arms_tag=None):
            try:
                return MotionGen().plan_batch()
            except Exception:
                return {"status": ["Failure"]}

except Exception:
    traceback.print_exc()
