from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from offpath.testing import Ask, Say
from tests.harness import Receiver, wait_until

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319d", "b7ad6b7169203332"


def spans_in(collector):
    exports = [ExportTraceServiceRequest.FromString(hook.body) for hook in collector.hooks]
    return [span for e in exports for part in e.resource_spans for scope in part.scope_spans for span in scope.spans]


def attributes(span):
    return {item.key: item.value.string_value or item.value.int_value for item in span.attributes}


def test_one_trace_runs_from_the_post_to_the_webhook(start_cluster, receiver):
    with Receiver(lambda _: 200) as collector:
        env = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
        cluster = start_cluster(env=env)
        calls = Ask(("echo", {"value": "PRIVATE"}), ("fail", {"how": "exception", "text": "PRIVATE"}))
        headers = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
        turn = cluster.api.run_turn(cluster.script(calls, Say("PRIVATE"))[0], webhook_url=receiver.url, headers=headers)
        cluster.api.read(turn["links"]["self"])
        wait_until(lambda: len(spans_in(collector)) >= 6, "the spans")
        assert cluster.api.post("/v1/turns", json={"message": " "}).status_code == 422
        *spans, refused = wait_until(lambda: len(found := spans_in(collector)) == 7 and found, "the refusal's span")

    assert attributes(refused)["error.type"] == "invalid_request"
    by_name = {span.name: span for span in spans}
    assert sorted(span.name for span in spans) == [
        "execute_tool echo",
        "execute_tool fail",
        "generate_content stand-in",
        "generate_content stand-in",
        "invoke_agent offpath",
        "webhook turn.completed",
    ]
    root = by_name["invoke_agent offpath"]
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    assert root.parent_span_id.hex() == PARENT
    assert {span.parent_span_id for span in spans if span is not root} == {root.span_id}
    assert attributes(by_name["execute_tool echo"])["gen_ai.tool.call.id"] == turn["calls"][0]["id"]
    assert attributes(by_name["execute_tool fail"])["error.type"] == "tool_exception"
    assert attributes(by_name["generate_content stand-in"])["gen_ai.usage.input_tokens"] == 10
    assert not [hook for hook in collector.hooks if b"PRIVATE" in hook.body or b"token=" in hook.body]
