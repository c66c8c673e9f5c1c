"""An app whose system prompt starts with a counter, so that `run --explain` has a change in each call.

Its arguments are the number of calls and the length of the system prompt.
"""

import itertools
import sys

from benchmarks.overhead import mock_client, workloads

if __name__ == "__main__":
    call_count, prompt_length = map(int, sys.argv[1:])
    text = workloads.generate_text(prompt_length)
    prompts = (
        [workloads.build_system_message(f"Request {index}. {text}"), workloads.HELLO]
        for index in itertools.count()
    )
    body = mock_client.build_completion(usage=mock_client.build_usage(prompt_length // 5, cached_tokens=0))
    workloads.create_chat_runner(prompts, itertools.repeat(body))(call_count)
