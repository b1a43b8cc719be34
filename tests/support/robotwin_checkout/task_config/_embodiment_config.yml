piper: {file_path: ./assets/embodiments/piper}
aloha-agilex: {file_path: ./assets/embodiments/aloha-agilex/}
