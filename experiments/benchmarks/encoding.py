"""Voxelwise ridge with tuning against himalaya, on simulated fMRI.

``python -m experiments.benchmarks.encoding --help`` has smaller sizes. Each side runs in a process
of its own, on the same data and the same five folds and six penalties. Of three bands, we try
all 216 combinations and himalaya 60. Times leave out making the data. We compare penalties in
bfloat16 where the CPU has it, as ``fit`` does.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from scipy.signal import lfilter

from experiments.benchmarks.timing import duration, print_row
from neurolingua.common.linear.banded import PENALTIES, BandedRidge, contiguous_folds
from neurolingua.common.training.hardware import default_precision

SIZES = 3000, 80_000, 3072
PEERS = {"one band": "KernelRidgeCV", "three bands": "MultipleKernelRidgeCV"}
N_TEST, N_DELAYS, WIDTHS = 300, 4, (4, 44)  # of word rate and of sound, among the features


def simulate(n_volumes: int, n_voxels: int, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    """Return delayed features of falling variance, and voxels that follow them more or less."""
    rng, n_rows, n_dims = np.random.default_rng(0), n_volumes + N_TEST, n_features // N_DELAYS
    sizes = np.arange(1, 1 + n_dims)[::-1] ** -0.5
    courses = lfilter([1], [1, -0.5], rng.standard_normal((n_rows, n_dims)), axis=0) * sizes
    delayed = np.stack([np.roll(courses, 1 + lag, axis=0) for lag in range(N_DELAYS)], axis=2)
    features = delayed.reshape(n_rows, -1).astype(np.float32)
    features -= features[:n_volumes].mean(axis=0)
    features /= np.linalg.norm(features) / n_rows**0.5
    responses = features @ rng.standard_normal((features.shape[1], 256), np.float32) / 16
    voxels = np.empty((n_rows, n_voxels), np.float32)
    for block in np.array_split(voxels, 1 + n_voxels // 2000, axis=1):
        tuning = rng.standard_normal((256, block.shape[1])) * rng.exponential(0.4, block.shape[1])
        noise = lfilter([0.95], [1, -0.3], rng.standard_normal(block.shape, np.float32), axis=0)
        block[:] = responses @ tuning.astype(np.float32) + noise
        block -= block[:n_volumes].mean(axis=0)
    return features, voxels


def fit_and_predict(side: str, features: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """Tune and fit on the rows that ``voxels`` has, and predict the rest."""
    n, folds = len(voxels), contiguous_folds(len(voxels), gap=8)
    if side in PEERS:
        is_half = "bf16" in default_precision("cpu")
        widths = [features.shape[1] - sum(WIDTHS), *WIDTHS]
        widths = widths if side == "three bands" else [sum(widths)]
        wide, *narrow = torch.from_numpy(features).split(widths, dim=1)
        dtype = torch.bfloat16 if is_half else torch.float32
        ridge = BandedRidge(wide[:n], [band[:n] for band in narrow], folds, dtype)
        fitted = ridge.fit(torch.from_numpy(voxels))
        rest = torch.from_numpy(features[n:, widths[0] :]) @ fitted.narrow
        return (wide[n:] @ fitted.basis @ fitted.wide + rest).numpy()

    from himalaya.backend import set_backend
    from himalaya.kernel_ridge import KernelRidgeCV, MultipleKernelRidgeCV

    set_backend("numpy")
    cv, batches = [(a.numpy(), b.numpy()) for a, b in folds], {"n_targets_batch": 2000}
    batches |= {"n_targets_batch_refit": 2000, "n_alphas_batch": 6}
    if side == "KernelRidgeCV":
        model = KernelRidgeCV(PENALTIES, cv=cv, solver_params=batches)
        return np.asarray(model.fit(features[:n], voxels).predict(features[n:]))
    bands = np.split(features, [-sum(WIDTHS), -WIDTHS[1]], axis=1)
    kernels = np.stack([band @ band[:n].T / np.square(band).sum(axis=1).mean() for band in bands])
    search = batches | {"alphas": np.array(PENALTIES), "n_iter": 10, "progress_bar": False}
    model = MultipleKernelRidgeCV("precomputed", solver_params=search, cv=cv, random_state=0)
    return np.asarray(model.fit(kernels[:, :n], voxels).predict(kernels[:, n:]))


def measure(side: str, n_volumes: int, *sizes: int) -> tuple[float, float, float, float]:
    """Return the seconds on the clock and of CPU, the peak memory in GB, and the held-out r."""
    features, voxels = simulate(n_volumes, *sizes)
    clock, cpu = time.perf_counter(), time.process_time()
    predicted = fit_and_predict(side, features, voxels[:n_volumes])
    clock, cpu = time.perf_counter() - clock, time.process_time() - cpu
    a, b = ((x - x.mean(axis=0)) / x.std(axis=0) for x in (predicted, voxels[n_volumes:]))
    return clock, cpu, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, (a * b).mean()


def run(
    sizes: tuple[int, ...] = SIZES, races: tuple[str, ...] = ("one band",), alone: bool = False
) -> None:
    """Run each of ``races``, or our side ``alone``."""
    work = "Encoding model with tuning, {:,} volumes x {:,} voxels x {:,} features".format(*sizes)
    context = multiprocessing.get_context("spawn")
    for race in races:
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            sides = [race] if alone else [PEERS[race], race]
            results = [pool.submit(measure, side, *sizes).result() for side in sides]
        if not alone:
            (theirs, _, their_peak, _), (ours, _, our_peak, _) = results
            times = duration(theirs), duration(ours), f"{theirs / ours:.1f}x"
            peaks = f"{their_peak:.2f} GB", f"{our_peak:.2f} GB"
            print_row(f"{work}, {race}", f"himalaya's {PEERS[race]}", *times, *peaks)
        for side, (_, cpu, peak, r) in zip(sides, results, strict=True):
            print_row(f"… {side}: held-out r {r:.4f}, {cpu:.1f} s of CPU, {peak:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs=3, default=SIZES, help="volumes voxels features")
    parser.add_argument("--races", nargs="+", choices=PEERS, default=["one band"])
    parser.add_argument("--alone", action="store_true", help="leave himalaya out")
    args = parser.parse_args()
    run(tuple(args.sizes), tuple(args.races), args.alone)
