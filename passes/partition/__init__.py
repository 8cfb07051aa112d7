"""From a sharded program to a per-device program with collectives."""

PASSES: dict[str, str] = {
    "partition": "pipeline",
    "sdy-convert-global-to-local": "to_local",
    "sdy-export-pipeline": "export_pipeline",
    "sdy-inline-for-partitioning": "inlining",
    "sdy-insert-cheapest-reshards": "insert_reshards",
    "sdy-optimize-collectives": "reroute",
    "sdy-pad-for-divisibility": "padding",
    "sdy-per-instruction-partitioning": "per_op",
    "sdy-propagate-past-elementwise": "past_elementwise",
    "sdy-reshard-to-collectives": "to_collectives",
    "sdy-resolve-permutation-factors": "permutation_factors",
    "sdy-rewrite-for-partitioning": "rewriting",
    "sdy-resolve-single-device-sharding": "per_op",
}
