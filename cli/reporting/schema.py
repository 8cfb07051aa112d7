"""A report as JSON. docs/report.md is the contract: within a version, keys are only ever added.

So every key is written out here, and none is taken from the name of a field.
"""

from __future__ import annotations

from typing import Any

from meshir.advice.report.data import (
    Change,
    CollectiveGroup,
    Compiled,
    Gap,
    LiveGroup,
    Parameter,
    Report,
    Subject,
    Usage,
)
from meshir.ir.locations import FileLocation
from meshir.ir.sharding import Axes

VERSION = 1
Json = dict[str, Any]


def report_json(report: Report, filename: str) -> Json:
    memory, time, hardware = report.memory, report.time, report.hardware
    return {
        "schema": "meshir.report",
        "version": VERSION,
        "file": filename,
        "entry": report.entry,
        "mesh": [{"name": name, "size": size} for name, size in report.mesh.axes],
        "devices": report.mesh.device_count,
        "hardware": {
            "name": hardware.name,
            "memory_bytes": hardware.memory and int(hardware.memory),
        },
        "partitioner": report.partitioner,
        "fits": report.fits,
        "flops": report.flops,
        "traffic_bytes": report.traffic,
        "partition_traffic_bytes": report.partition_traffic,
        "time": {
            "step_seconds": time.step,
            "compute_seconds": time.compute,
            "communication_seconds": time.communication,
            "bound": report.pace.bound,
            "peak_flops_share": report.pace.peak_share,
            "mean_error": report.pace.error,
        },
        "memory": {
            "peak_bytes": memory.peak,
            "resident_bytes": memory.resident,
            "host_bytes": memory.host,
            "peak_at": _subject(memory.steps[memory.peak_step]),
            "live": list(map(_live, memory.live)),
        },
        "collectives": list(map(_collectives, report.collectives)),
        "parameters": list(map(_parameter, report.parameters)),
        "unknown": list(report.unknown),
        "gaps": list(map(_gap, report.gaps)),
        "compiled": report.compiled and _compiled(report.compiled),
    }


def comparison_json(report: Report, baseline: Report, baseline_name: str) -> Json:
    return {
        "baseline": report_json(baseline, baseline_name),
        "changes": list(map(_change, report.changes_from(baseline))),
    }


def _collectives(group: CollectiveGroup) -> Json:
    return {
        "kind": group.kind,
        "axes": _axes(group.axes),
        "group_size": group.group_size,
        "types": list(map(str, group.types)),
        "operand_bytes": group.bytes,
        "sent_bytes": group.bytes_sent,
        "seconds": group.seconds,
        "count": group.times,
        "count_depends_on": list(group.doubts),
        "causes": [
            {"source": _subject(subject), "moved": _subject(moved), "count": times}
            for subject, moved, times in group.causes
        ],
    }


def _live(group: LiveGroup) -> Json:
    return {
        "role": group.role,
        "type": str(group.type),
        "bytes": group.bytes,
        "made_by": group.made_by,
        "sources": list(map(_subject, group.subjects)),
    }


def _parameter(parameter: Parameter) -> Json:
    sharding = parameter.sharding
    return {
        "source": _subject(parameter.subject),
        "type": str(parameter.type),
        "sharding": sharding and list(map(_axes, sharding.dim_axes)),
        "bytes": parameter.bytes,
        "donated": parameter.is_donated,
    }


def _gap(gap: Gap) -> Json:
    return {
        "what": gap.what,
        "source": _subject(gap.subject),
        "bytes": gap.bytes,
        "adds_to": sorted(gap.figures),
    }


def _compiled(compiled: Compiled) -> Json:
    kinds = sorted(compiled.collectives.items(), key=lambda item: -item[1].traffic)
    return {
        "jaxlib": compiled.version,
        "memory_bytes": compiled.memory,
        "traffic_bytes": compiled.traffic,
        "collectives": [{"kind": kind, **_usage(usage)} for kind, usage in kinds],
    }


def _change(change: Change) -> Json:
    return {
        "kind": change.kind,
        "axes": _axes(change.axes),
        "types": list(map(str, change.types)),
        "before": _usage(change.before),
        "after": _usage(change.after),
    }


def _usage(usage: Usage) -> Json:
    return {"count": usage.times, "traffic_bytes": usage.traffic}


def _axes(axes: Axes) -> list[Json]:
    return [
        {"name": axis.name, "sub": axis.sub and {"pre_size": axis.sub[0], "size": axis.sub[1]}}
        for axis in axes
    ]


def _subject(subject: Subject) -> Json:
    return {
        "op": subject.op,
        "value": subject.value,
        "alias": subject.alias,
        "position": _position(subject.position),
        "python": _position(subject.python),
    }


def _position(at: FileLocation | None) -> Json | None:
    return None if at is None else {"file": at.filename, "line": at.line, "column": at.column}
