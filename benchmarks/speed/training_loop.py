"""Three epochs of one recipe: a textbook PyTorch loop, a tuned one, and the harness.

    python benchmarks/speed/training_loop.py FOLDER_OF_FULL_SIZE_IMAGES

The recipe trains the top 8 blocks of DINOv2 ViT-S and a linear head at 224 px, with flips,
rotation, zoom and colour changes. Labels are random, and imports are not timed. On a GPU, it also
shows for how much of the time `nvidia-smi` finds the GPU busy.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean

import numpy as np
import timm
import torch
from PIL import Image
from torchvision import datasets
from torchvision.transforms import v2

from harness import allocation
from harness.config.recipe import Recipe
from harness.data.corpus import Corpus
from harness.data.folders import files_under, is_image
from harness.evaluation.scoring import Scorer
from harness.interfaces.task import Task
from harness.storage.keys import file_key
from harness.storage.workspace import Workspace
from harness.training import hardware
from harness.training.trainer import Trainer
from harness_plugins.backbones import Timm
from harness_plugins.metrics.ranking import Ranking

MODEL, SIZE, BLOCKS, BATCH, EPOCHS = "vit_small_patch14_dinov2.lvd142m", 224, 8, 16, 3
RECIPE = {
    "head": "linear",
    "loss": "cross-entropy",
    "sampler": "uniform",
    "augmentation": "fundus",
    "preprocess": [],
    "unfreeze": (BLOCKS + 0.5) / 14,  # of 12 blocks, the stem and the last norm
    "batch_size": BATCH,
    "epochs": EPOCHS,
    "learning_rate": 1e-4,
    "keep": "last",
    "validate_every": EPOCHS,
}


def copies(source: Path, folder: Path, count: int) -> list[Path]:
    """In two class folders. A trailing number makes each file distinct, so each is decoded."""
    originals, paths = list(filter(is_image, files_under(source))), []
    for number in range(count):
        original = originals[number % len(originals)]
        paths.append(path := folder / str(number % 2) / f"{number}{original.suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(original.read_bytes() + str(number).encode())
    return paths


def shrink(path: Path, folder: Path) -> None:
    (target := folder / path.parent.name / path.name).parent.mkdir(parents=True, exist_ok=True)
    with Image.open(path) as image:
        image.draft(None, (SIZE, SIZE))
        image.resize((SIZE, SIZE)).save(target)


def plain_loop(folder: Path, tuned: bool, workers: int, pretrained: bool) -> None:
    device = hardware.device()
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = timm.create_model(MODEL, pretrained, num_classes=2, img_size=SIZE)
    model.requires_grad_(False)
    for module in (*model.blocks[-BLOCKS:], model.norm, model.head):
        module.requires_grad_(True)
    model.to(device, memory_format=layout)
    steps = [v2.Resize((SIZE, SIZE)), v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]
    steps += [v2.RandomAffine(30, scale=(0.9, 1.1)), v2.ColorJitter(0.15), v2.ToImage()]
    steps += [v2.ToDtype(torch.float32, scale=True)]
    steps += [v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])]
    images = datasets.ImageFolder(folder, v2.Compose(steps))
    ahead = dict.fromkeys(["pin_memory", "persistent_workers"], tuned and workers > 0)
    loader = torch.utils.data.DataLoader(images, BATCH, True, num_workers=workers, **ahead)
    training = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(training, 1e-4, fused=tuned)
    for _ in range(EPOCHS):
        for pixels, classes in loader:
            with torch.autocast(device.type, torch.bfloat16, tuned and hardware.has_bf16()):
                logits = model(pixels.to(device, non_blocking=tuned, memory_format=layout))
                loss = torch.nn.functional.cross_entropy(
                    logits, classes.to(device, non_blocking=tuned)
                )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    loss.item()


def trainer_for(paths: list[Path], workdir: Path) -> Trainer:
    """The harness also hashes the files, saves checkpoints, and validates on two images."""
    task, rows = Task("multi-class", ("0", "1")), np.arange(len(paths))
    targets = np.eye(2, dtype=np.float32)[rows % 2]
    with ThreadPoolExecutor(allocation.cpus()) as pool:
        digests = list(pool.map(file_key, paths))
    corpus = Corpus(task, paths, digests, targets, rows, rows, rows[:2], rows[:0])
    return Trainer(corpus, Scorer(task, (Ranking(),), "macro_auc"), Workspace.open(workdir))


def busy_share(trainer: Trainer, recipe: Recipe) -> float:
    """Over about 20 seconds of epochs, after the first. A checkpoint falls within them."""
    training = trainer.start(recipe.but(epochs=1000, validate_every=1000), 2)
    training.run_epoch()
    card = f"--id=GPU-{torch.cuda.get_device_properties().uuid}"
    query = ["nvidia-smi", card, "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    with subprocess.Popen([*query, "--loop-ms=200"], stdout=subprocess.PIPE, text=True) as watcher:
        deadline = time.monotonic() + 20
        while time.monotonic() < deadline:
            training.run_epoch()
        watcher.terminate()
        return fmean(map(float, watcher.communicate()[0].split())) / 100


def timed(name: str, work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    print(f"{name}: {(seconds := time.monotonic() - started):.1f} s", flush=True)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=2000 if hardware.on_gpu() else 160)
    parser.add_argument("--untrained", action="store_true", help="needs no download")
    given = parser.parse_args()
    import albumentations  # noqa: F401

    pretrained, workers = not given.untrained, allocation.cpus()
    recipe = Recipe.parse(RECIPE | {"backbone": Timm(model=MODEL, pretrained=pretrained)})
    print(f"{given.images} images, {hardware.describe()}, {workers} cores")
    with tempfile.TemporaryDirectory() as scratch:
        full, small, workdir = (Path(scratch) / name for name in ("full", "small", "work"))
        paths = copies(given.folder, full, given.images)
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(shrink, paths, [small] * len(paths)))
        if hardware.on_gpu():  # so that no side pays for setting CUDA up
            for path in paths[: 2 * BATCH]:
                shrink(path, Path(scratch) / "few")
            for tuned in False, True:
                plain_loop(Path(scratch) / "few", tuned, 0, pretrained)
        # The plain loops go first, since the harness changes how the process allocates memory.
        textbook = timed("textbook loop", lambda: plain_loop(full, False, workers, pretrained))
        loaders = workers * hardware.on_gpu()
        tuned = timed("tuned loop", lambda: plain_loop(small, True, loaders, pretrained))
        cold = timed("harness, from the files", lambda: trainer_for(paths, workdir).fit(recipe, 0))
        warm = timed("harness, images stored", lambda: trainer_for(paths, workdir).fit(recipe, 1))
        print(f"Against the textbook loop: {textbook / cold:.2f}x")
        print(f"Against the tuned loop: {tuned / warm:.2f}x")
        if hardware.on_gpu():
            print(f"GPU busy: {busy_share(trainer_for(paths, workdir), recipe):.0%}")


if __name__ == "__main__":
    main()
