"""A streamed conversation, through the openai package.

OPENAI_BASE_URL=http://127.0.0.1:8000/v1 OPENAI_API_KEY=any python openai_chat.py QUESTION...
"""

import sys
from typing import Any

import openai


def main() -> None:
    client = openai.OpenAI()
    messages: list[Any] = []
    for question in sys.argv[1:]:
        print(">", question)
        messages.append({"role": "user", "content": question})
        stream = client.chat.completions.create(
            model="chat", messages=messages, temperature=0, max_tokens=40, stream=True
        )
        answer = ""
        for chunk in stream:
            text = chunk.choices[0].delta.content
            print(text, end="", flush=True)
            answer += text
        print()
        messages.append({"role": "assistant", "content": answer})


if __name__ == "__main__":
    main()
