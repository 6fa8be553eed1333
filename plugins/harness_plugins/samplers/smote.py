import numpy as np
from pydantic import Field, PositiveFloat
from scipy import sparse

from harness.plugin import Array, Draws, Sampler, TrainingSet, UserError, say
from harness_plugins.papers import FUSION

DIMENSIONS = 64


class Smote(Sampler):
    """SMOTE: new minority images on the line between an image and a near neighbour of its class.

    Section 3.2.5, but on training data only. Neighbours are found among thumbnails, and only the
    (image, neighbour, ratio) of each blend is kept, so memory doesn't grow with the image size.
    """

    name = "smote"
    citation = f"Chawla and others 2002; {FUSION}"
    tasks = ("multi-class", "ordinal")
    redraws = False
    searched = False  # each blend costs a pass through every backbone

    neighbours: int = Field(5, ge=1)
    ratios: tuple[PositiveFloat, ...] | None = Field(
        None, description="Each class's size afterwards, relative to the largest. None balances"
    )

    def draw(self, data: TrainingSet, rng: np.random.Generator) -> Draws:
        labels, classes = data.task.labels, data.targets.argmax(axis=1)
        if self.ratios and len(self.ratios) != len(labels):
            raise UserError(f"SMOTE has {len(self.ratios)} ratios for {len(labels)} classes.")
        sizes = np.bincount(classes, minlength=len(labels))
        extra = np.round(sizes.max() * np.array(self.ratios or 1.0)).astype(int) - sizes
        points = _points(data.thumbnails())
        parts = [Draws.of(np.arange(len(classes)))]
        for label in np.flatnonzero((extra > 0) & (sizes > 0)):
            members = np.flatnonzero(classes == label)
            if len(members) == 1:
                say(f"SMOTE: class {labels[label]} has one training image, so it is cloned.")
                parts.append(Draws.of(np.repeat(members, extra[label])))
            else:
                parts.append(self._blends(points, classes == label, extra[label], rng))
        return Draws(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def _blends(self, points: Array, members: Array, count: int, rng: np.random.Generator) -> Draws:
        from imblearn.over_sampling import SMOTE  # slow to import

        # Each image also gets a coordinate of its own. That moves all of them equally far apart,
        # and a blend's two nonzero ones then tell what it was made of.
        tagged = sparse.hstack([points, sparse.identity(len(points))], format="csr")
        smote = SMOTE(
            sampling_strategy={1: int(members.sum() + count)},
            k_neighbors=min(self.neighbours, int(members.sum()) - 1),
            random_state=rng.integers(2**31),
        )
        resampled = smote.fit_resample(tagged, members.astype(int))[0]
        tags = resampled[len(points) :, points.shape[1] :].tocsr().sorted_indices()
        first, last = tags.indptr[:-1], tags.indptr[1:] - 1
        return Draws(tags.indices[first], tags.indices[last], 1 - tags.data[first])


def _points(thumbnails: Array) -> Array:
    from sklearn.decomposition import PCA  # slow to import

    pixels = thumbnails.reshape(len(thumbnails), -1).astype(np.float32) / 255
    reducer = PCA(min(DIMENSIONS, len(pixels)), svd_solver="randomized", random_state=0)
    return np.asarray(reducer.fit_transform(pixels), dtype=np.float64)
