from faults import next_fault


class MotionGen:
    def plan_batch(self):
        next_fault("planner_faults.json")
        return {"status": ["Success"]}
