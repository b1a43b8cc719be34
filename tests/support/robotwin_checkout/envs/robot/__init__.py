from .planner import CuroboPlanner as CuroboPlanner  # fails without cuRobo, and not with its error
