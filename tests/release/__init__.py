"""What release 0.1.0 promised: its programs keep working, and its stored data keeps opening, whole.

`fixtures` was written by the release, and the declarations here are a user's code of that time. Neither is edited to
make a test pass. Only public names, the command and stored files are used, so that anything else is free to move.
"""
