CuroboPlanner = object
