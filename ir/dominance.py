"""Dominance between the blocks of a region with control flow."""

from __future__ import annotations

from meshir.ir.blocks import Block, Region


def successors_of(block: Block) -> list[Block]:
    return list(block.last.successors) if block.last else []


def dominator_tree(region: Region) -> dict[Block, list[Block]]:
    """For each block that can be reached, the blocks that it immediately dominates."""
    order = _reverse_postorder(region.block)
    rank = {block: index for index, block in enumerate(order)}
    predecessors: dict[Block, list[Block]] = {block: [] for block in order}
    for block in order:
        for target in successors_of(block):
            predecessors[target].append(block)
    parent = {region.block: region.block}

    def common_dominator(a: Block, b: Block) -> Block:
        while a is not b:
            a, b = (parent[a], b) if rank[a] > rank[b] else (a, parent[b])
        return a

    settled = False
    while not settled:
        settled = True
        for block in order[1:]:
            nearest, *others = (found for found in predecessors[block] if found in parent)
            for other in others:
                nearest = common_dominator(nearest, other)
            if parent.get(block) is not nearest:
                parent[block], settled = nearest, False
    children: dict[Block, list[Block]] = {block: [] for block in order}
    for block in order[1:]:
        children[parent[block]].append(block)
    return children


def _reverse_postorder(entry: Block) -> list[Block]:
    finished: list[Block] = []
    seen = {entry}
    path = [(entry, successors_of(entry))]
    while path:
        block, targets = path[-1]
        if not targets:
            finished.append(block)
            path.pop()
        elif (target := targets.pop()) not in seen:
            seen.add(target)
            path.append((target, successors_of(target)))
    return finished[::-1]
