"""Renders a recorded episode by replaying its actions in a child process, which keeps OpenGL out of training."""
