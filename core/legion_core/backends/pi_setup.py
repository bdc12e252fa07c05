"""What both the pi backend and doctor know of setting Pi up."""

FOR_EVERY_CHILD = "PI_LEGION_CHILD_EXTENSIONS"
INSTALL_PI = "npm install -g @earendil-works/pi-coding-agent"
