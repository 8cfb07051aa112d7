"""Costs, fusion, memory planning and scheduling."""

PASSES: dict[str, str] = {
    "fuse": "fusion.fuse",
    "pipeline-stages": "scheduling.stages",
    "plan-memory": "memory.plan_memory",
    "schedule": "scheduling.schedule",
    "unfuse": "fusion.fuse",
}
KERNEL_MAKER = "fuse"
