"""Costs, fusion, memory planning and scheduling."""

PASSES: dict[str, str] = {
    "pipeline-stages": "scheduling.stages",
    "plan-memory": "memory.plan_memory",
    "schedule": "scheduling.schedule",
}
