"""Decodes a trace with Perfetto's own schema, checks that it is sound, and prints what is in it as JSON."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from perfetto.protos.perfetto.trace import perfetto_trace_pb2


def main() -> None:
    trace, event_type = perfetto_trace_pb2.Trace(), perfetto_trace_pb2.TrackEvent
    trace.ParseFromString(Path(sys.argv[1]).read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size, "it has fields that the schema lacks"
    tracks: dict[int, str] = {0: ""}
    names: dict[int, str] = {}
    begun: dict[int, tuple[str, int]] = {}
    reached: dict[int, int] = defaultdict(int)
    slices: list[dict[str, object]] = []
    counters: dict[str, list[float]] = defaultdict(list)
    for packet in trace.packet:
        names |= {name.iid: name.name for name in packet.interned_data.event_names}
        if packet.HasField("track_descriptor"):
            track = packet.track_descriptor
            own = track.name or track.thread.thread_name or track.process.process_name
            tracks[track.uuid] = f"{tracks[track.parent_uuid]}/{own}"
        if packet.HasField("track_event"):
            event, at = packet.track_event, packet.timestamp
            assert at >= reached[event.track_uuid], "a track goes back in time"
            reached[event.track_uuid] = at
            if event.type == event_type.TYPE_SLICE_BEGIN:
                assert event.track_uuid not in begun, "slices overlap"
                begun[event.track_uuid] = (event.name or names[event.name_iid], at)
            elif event.type == event_type.TYPE_SLICE_END:
                name, start = begun.pop(event.track_uuid)
                slices.append({"track": tracks[event.track_uuid], "name": name, "start": start, "length": at - start})
            elif event.type == event_type.TYPE_COUNTER:
                counters[tracks[event.track_uuid]].append(event.double_counter_value)
    assert not begun, "a slice never ends"
    json.dump({"slices": slices, "counters": counters}, sys.stdout)


main()
