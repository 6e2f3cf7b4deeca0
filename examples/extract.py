"""Turn each row of prose in a CSV file into a typed JSON file.

Interrupt it and run it again: it carries on where it stopped. The people in people.csv are fiction.
"""

import argparse
import csv
from pathlib import Path

from pydantic import BaseModel

from llmhelper import FileSystemEnvironment, LLMHelper


class Person(BaseModel):
    name: str
    age: int
    job: str
    city: str


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sample = Path(__file__).with_name("people.csv")
    parser.add_argument("data", nargs="?", type=Path, default=sample, help="a CSV file with id and text")
    parser.add_argument("--store", default="out/extract", help="the folder for the results")
    parser.add_argument("--model", default="default", help="an alias or provider/name")
    args = parser.parse_args()

    llm = (
        LLMHelper(FileSystemEnvironment(args.store))
        .model(args.model)
        .system("Extract the person's full name, age, job and city from the text.")
        # One worked example is what a very small model needs to get these right.
        .add_message("user", "The Lyon plumber Jean Petit, who is 51, is the oldest in his team.")
        .add_message("assistant", '{"name":"Jean Petit","age":51,"job":"plumber","city":"Lyon"}')
        .options(temperature=0)
        .overwrite("exact")
    )
    with args.data.open(newline="", encoding="utf-8-sig") as file:
        rows = csv.DictReader(file)
        if not {"id", "text"} <= set(rows.fieldnames or ()):
            parser.error(f"{args.data} needs the columns id and text, separated by commas")
        for row in rows:
            result = llm.prompt(row["text"]).output_file(f"{row['id']}.json").generate(Person)
            print(f"{args.store}/{result.artifact.name}: {result.output!r}", flush=True)


if __name__ == "__main__":
    main()
