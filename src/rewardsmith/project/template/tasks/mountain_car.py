from rewardsmith import Field, Task

task = Task(
    env="MountainCarContinuous-v0",
    goal="Drive the car up to the flag on the right.",
    fields={
        "position": Field(obs=0, doc="along the track; the flag is at 0.45"),
        "velocity": Field(obs=1, doc="per step"),
    },
    success=lambda state: state.position >= 0.45,
)
