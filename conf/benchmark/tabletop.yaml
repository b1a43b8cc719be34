name: tabletop
