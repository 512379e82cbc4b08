"""The peak memory of `posbias retrieve` on its default model and task, at two numbers of trials."""

from benchmarks.common import ceiling, in_own_process

COMMAND = ["-m", "posbias", "retrieve", "--influence-trials", "0", "--quiet", "--trials"]
peaks = {trials: in_own_process(*COMMAND, str(trials))[1] for trials in (24, 192)}
sizes = ", ".join(f"{trials} trials {peak:.2f} GB" for trials, peak in peaks.items())
print(f"retrieve, peak memory: {sizes}: {ceiling(peaks[192] / peaks[24], 1.1)}")
