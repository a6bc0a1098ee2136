from duto_runtime.sdk.message import Batch, Message, Result
from duto_runtime.sdk.tracing import carry_trace, trace_headers

ONE, OTHER = (("traceparent", b"00-%b-00f067aa0ba902b7-01" % (digit * 32)) for digit in (b"a", b"b"))


def test_a_result_keeps_its_source_s_trace_unless_it_names_another():
    batch = Batch.of([Message(headers=[("x", b"1"), ONE]), Message()])
    results = [Result(0, None, None, own) for own in (None, [("y", b"2")], [OTHER])] + [Result(1, None, None)]
    carry_trace(results, batch)
    assert [result.headers for result in results] == [[ONE], [("y", b"2"), ONE], [OTHER], None]


def test_a_request_has_a_trace_only_if_all_its_messages_share_it():
    one, other, broken = (Message(headers=[each]) for each in (ONE, OTHER, ("traceparent", ONE[1] + b"\r\nX: 1")))
    assert trace_headers([one, one]) == {"traceparent": ONE[1].decode()}
    assert trace_headers([one, other]) == trace_headers([one, Message()]) == trace_headers([broken]) == {}
