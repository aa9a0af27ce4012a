"""A Gymnasium environment in place of the rig: evaluating a policy, the simulated rig, and rehearsals."""

from slowloop.pipeline.import_paths import on_first_use

__getattr__ = on_first_use(__name__, Round="rig", SimulatedRig="rig", simulate="rig")
