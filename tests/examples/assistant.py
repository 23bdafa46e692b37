from typing import Literal

import pydantic
import thimble

model = thimble.Model("HuggingFaceTB/SmolLM2-135M-Instruct")  # downloaded and packed once

for piece in model.stream("What is the capital of France?", temperature=0):
    print(piece, end="", flush=True)
print()


def set_light(room: Literal["kitchen", "hall"], on: bool) -> str:
    """Turns a room's light on or off."""
    return f"The {room} light is {'on' if on else 'off'}."


reply = model.chat("Turn on the kitchen light.", tools=[set_light], must_call=True, temperature=0)
print(reply.calls[0].arguments)


class Person(pydantic.BaseModel):
    name: str
    age: int


print(model.chat("Ada is 36 years old. Describe her in JSON.", result=Person, temperature=0).value)

choice = model.choose("What colour is a ripe banana?", ["Blue", "Yellow"])
print(choice.text, choice.probability)

encoder = thimble.Encoder("sentence-transformers/all-MiniLM-L6-v2")
print(len(encoder.embed("Where is the café?")))
