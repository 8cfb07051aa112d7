"""Passes that prepare a module for propagation, and those that undo their work on calls."""

PASSES: dict[str, str] = {
    "sdy-add-data-flow-edges": "add_edges",
    "sdy-add-func-data-flow-edges": "function_edges",
    "sdy-apply-sharding-constraints": "apply_constraints",
    "sdy-constant-or-scalar-splitter": "split_constants",
    "sdy-export-named-computations": "computations_to_calls",
    "sdy-flatten-call-graph": "flatten_calls",
    "sdy-import-func-calls": "calls_to_computations",
    "sdy-import-pipeline": "pipeline",
    "sdy-inline-meshes": "inline_meshes",
    "sdy-lift-inlined-meshes": "lift_meshes",
    "sdy-manual-axes-cleanup": "clean_up_manual_axes",
    "sdy-pre-order-funcs": "order_functions",
    "sdy-propagate-sharding-from-func-to-call": "call_shardings",
    "sdy-propagate-to-func-results": "result_shardings",
    "sdy-remove-size-one-axes": "remove_size_one_axes",
    "sdy-sharding-group-import": "import_groups",
    "sdy-sink-func-data-flow-edges": "function_edges",
    "sdy-unflatten-call-graph": "unflatten_calls",
}
