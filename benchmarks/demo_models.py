"""The demo's models. As a script it fetches them and their bytecode, while Afterglow builds."""

from benchmarks import models

NAMES = ("resnet50", "bert-base")

if __name__ == "__main__":
    for name in NAMES:
        models.load(name, pretrained=True)
