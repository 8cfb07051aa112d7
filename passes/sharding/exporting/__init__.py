"""Passes that turn a propagated module back into one that XLA takes."""

PASSES: dict[str, str] = {
    "sdy-clean-up-collectives": "clean_up_collectives",
    "sdy-close-shardings": "close_shardings",
    "sdy-constant-or-scalar-merger": "merge_constants",
    "sdy-drop-sharding-and-mesh": "drop_shardings",
    "sdy-drop-sharding-rules": "leftovers",
    "sdy-explicit-gather-scatter-batching": "explicit_batching",
    "sdy-insert-explicit-reshards": "explicit_reshards",
    "sdy-insert-func-call-reshards": "call_reshards",
    "sdy-remove-all-gather-reduce-scatter-for-cmv1": "collective_matmuls",
    "sdy-remove-propagation-barriers": "leftovers",
    "sdy-remove-propagation-debug-info": "leftovers",
    "sdy-remove-sharding-groups": "leftovers",
    "sdy-remove-sub-axes-in-input-output-shardings": "remove_sub_axes",
    "sdy-sharding-constraint-to-reshard": "leftovers",
    "sdy-sink-data-flow-edges": "sink_edges",
    "sdy-update-non-divisible-input-output-shardings": "divisible_boundaries",
    "sdy-verify-single-mesh-consistency": "verify_meshes",
    "sdy-verify-unreduced-axes": "verify_unreduced",
}
