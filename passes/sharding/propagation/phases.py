"""Op priorities: in which direction each factor of an op propagates in each of five phases."""

from __future__ import annotations

from meshir.ir.sharding_rule import PropagationClass, ShardingRule

# The words of `sdy.propagation_barrier`. They limit where axes come from, not who gets them.
BOTH, FORWARD, BACKWARD, NONE = "BOTH", "FORWARD", "BACKWARD", "NONE"
Directions = tuple[str, ...]  # one per factor

PHASES = range(5)
LAST_PHASE = PHASES[-1]

# For each class of op: the direction of its plain factors by phase, and that of its other factors.
# In the first phase, an op that shares an operand with another use waits.
# fmt: off
_SCHEDULE = {
    PropagationClass.PASS_THROUGH:  ((BOTH,    BOTH,    BOTH,     BOTH,     BOTH),
                                     (BOTH,    BOTH,    BOTH,     BOTH,     BOTH)),
    PropagationClass.DYNAMIC_SLICE: ((FORWARD, FORWARD, BOTH,     BOTH,     BOTH),
                                     (FORWARD, FORWARD, FORWARD,  BOTH,     BOTH)),
    PropagationClass.BROADCAST:     ((NONE,    NONE,    BACKWARD, BACKWARD, BOTH),
                                     (NONE,    NONE,    BACKWARD, BACKWARD, BOTH)),
    PropagationClass.OTHER:         ((NONE,    NONE,    BOTH,     BOTH,     BOTH),
                                     (NONE,    NONE,    NONE,     BOTH,     BOTH)),
}
# fmt: on


def directions_in(phase: int, rule: ShardingRule, op_class: PropagationClass) -> Directions:
    plain, other = _SCHEDULE[op_class]
    directions = [plain[phase]] * len(rule.sizes)
    for factor in (*rule.reduction, *rule.need_replication, *rule.permutation):
        directions[factor] = other[phase]
    for factor in rule.blocked:
        directions[factor] = NONE
    return tuple(directions)
