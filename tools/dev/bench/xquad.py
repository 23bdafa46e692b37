"""Turn a file in SQuAD's format into documents and questions for `thimble eval answers`.

Every third article is left out of the documents, so that its questions have no answer.
"""

import argparse
import json
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("squad", type=Path, help="such as xquad.en.json")
    parser.add_argument("folder", type=Path, help="gets documents/ and questions.jsonl")
    arguments = parser.parse_args()

    documents = arguments.folder / "documents"
    documents.mkdir(parents=True)
    lines = []
    for number, article in enumerate(json.loads(arguments.squad.read_bytes())["data"]):
        is_kept = number % 3 != 2
        if is_kept:
            title = "# " + article["title"].replace("_", " ")
            text = "\n\n".join([title, *(each["context"] for each in article["paragraphs"])])
            (documents / f"{number}.md").write_text(text, encoding="utf-8")
        for paragraph in article["paragraphs"]:
            for entry in paragraph["qas"]:
                answers = [answer["text"] for answer in entry["answers"]] if is_kept else []
                lines.append(json.dumps({"question": entry["question"], "answers": answers}))
    (arguments.folder / "questions.jsonl").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
