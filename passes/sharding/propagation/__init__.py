"""The propagation engine and the passes that run it."""

PASSES: dict[str, str] = {
    "sdy-aggressive-propagate": "propagate",
    "sdy-basic-propagate": "propagate",
    "sdy-op-priority-propagate": "propagate",
    "sdy-populate-op-sharding-rules": "populate_rules",
    "sdy-propagation-pipeline": "pipeline",
    "sdy-user-priority-propagate": "propagate",
}
