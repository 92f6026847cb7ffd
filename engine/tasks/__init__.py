"""What a user asks for, each assembled once. The window, the command line and the API only translate."""
