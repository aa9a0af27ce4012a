"""Each export run by its own runtime. A runner plays one episode and returns arrays with a row for each step."""

import json
import runpy
import subprocess

import numpy as np

from slowloop.contract.spaces import leaf_values, leaves
from slowloop.pipeline.exports import export_files
from slowloop.pipeline.exports.flat import unflatten
from tests.support.programs import require_program

STRICT_C = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]

_C_DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include "slowloop.h"
int main(int argc, char **argv) {
    slowloop_episode episode; slowloop_step step; slowloop_distribution seen = {{0}, {0}, {0}, {0}};
    double obs[SLOWLOOP_OBS_SIZE], flag; unsigned char mask[SLOWLOOP_MASK_SIZE + 1]; char line[SLOWLOOP_CSV_SIZE];
    FILE *csv = fopen("steps.csv", "w");
    fputs(slowloop_csv_header, csv);
    slowloop_begin(&episode, 0, 1);
    for (int left = atoi(argv[argc - 1]); left--;) {
        for (int i = 0; i < SLOWLOOP_OBS_SIZE; i++) if (scanf("%lf", &obs[i]) != 1) return 1;
        for (int i = 0; i < SLOWLOOP_MASK_SIZE; i++) { if (scanf("%lf", &flag) != 1) return 1; mask[i] = flag > 0; }
        slowloop_peek(&slowloop_built_in, &episode, obs, mask, &seen);
        if (slowloop_act(&slowloop_built_in, &episode, obs, mask, atoi(argv[1]), &step)) return 2;
        for (int i = 0; i < SLOWLOOP_ACTION_SIZE; i++) printf("%.17g ", step.applied_action[i]);
        for (int i = 0; i < SLOWLOOP_CONTINUOUS_SIZE; i++) printf("%.17g ", seen.mean[i]);
        for (int i = 0; i < SLOWLOOP_MASK_SIZE; i++) printf("%.17g ", seen.log_probs[i]);
        printf("%.17g\n", step.logp);
        if (slowloop_csv_row(line, 8, &step, 0.5, SLOWLOOP_CONTINUES) != -1) return 3;
        slowloop_csv_row(line, sizeof line, &step, 0.5, SLOWLOOP_CONTINUES);
        fputs(line, csv);
    }
    slowloop_csv_closing_row(line, sizeof line, &episode, obs, SLOWLOOP_TRUNCATED);
    fputs(line, csv);
    return fclose(csv);
}
"""

_OCTAVE_DRIVER = """
rand('state', 1); randn('state', 1);
policy = slowloop_policy(); episode = slowloop_begin(policy); inputs = load('inputs.txt');
count = numel(policy.obs.kind); csv = fopen('steps.csv', 'w'); fprintf(csv, '%s', policy.csv_header);
for t = 1:size(inputs, 1)
  obs = inputs(t, 1:count); mask = inputs(t, count + 1:end);
  seen = slowloop_peek(policy, episode, obs, mask);
  if isempty(seen), seen = struct('mean', policy.action_std * NaN, 'log_probs', mask' * NaN); end
  [action, episode, step] = slowloop_act(policy, episode, obs, explore, mask);
  fprintf('%.17g ', [action; seen.mean; seen.log_probs; step.logp]); fprintf('\\n');
  fprintf(csv, '%s', slowloop_csv_row(step, 0.5, false, t == size(inputs, 1)));
end
fprintf(csv, '%s', slowloop_csv_closing_row(policy, episode, obs, false, true)); fclose(csv);
"""


def write_export(bundle, format, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in export_files(bundle, format).items():
        (folder / name).write_bytes(data)
    return folder


def run(folder, *command, expect=0, **options):
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False, **options)
    assert result.returncode == expect, result.stdout + result.stderr
    return result


def compile_c(folder, main, *flags):
    sources = [main, "slowloop.c", "slowloop_csv.c", "slowloop_weights.c"]
    run(folder, require_program("gcc"), *STRICT_C, *flags, *sources, "-lm", "-o", "program")
    return folder / "program"


def octave(folder, code, expect=0):
    return run(
        folder, require_program("octave"), "--no-gui", "--no-init-file", "--quiet", "--eval", code, expect=expect
    )


def _table(text, policy, action_size):
    rows = np.array([line.split() for line in text.splitlines()], float)
    parts = np.split(rows, np.cumsum([action_size, policy.layout.continuous_count, policy.layout.logit_count]), axis=1)
    return dict(zip(("action", "mean", "log_probs", "logp"), (*parts[:3], parts[3][:, 0]), strict=True))


def _action_size(policy):
    return sum(leaf.size for _, leaf in leaves(policy.action_space))


def _normalised(policy, logits, masks):
    logits = np.where(masks, logits, -np.inf)
    with np.errstate(invalid="ignore"):
        for part in policy.layout.logit_slices:
            logits[:, part] -= np.logaddexp.reduce(logits[:, part], axis=1, keepdims=True)
    return logits


def run_c(policy, folder, observations, masks, explore=False, flags=()):
    (write_export(policy.bundle, "c", folder) / "driver.c").write_text(_C_DRIVER)
    text = " ".join(map(repr, np.hstack([observations, masks]).ravel().tolist()))
    program = compile_c(folder, "driver.c", *flags)
    printed = run(folder, program, str(int(explore)), str(len(observations)), input=text).stdout
    return _table(printed, policy, _action_size(policy))


def run_matlab(policy, folder, observations, masks, explore=False):
    np.savetxt(write_export(policy.bundle, "matlab", folder) / "inputs.txt", np.hstack([observations, masks]))
    return _table(octave(folder, f"explore = {int(explore)};{_OCTAVE_DRIVER}").stdout, policy, _action_size(policy))


def run_onnx(policy, folder, observations, masks, explore=False):
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(write_export(policy.bundle, "onnx", folder) / "policy.onnx", options)
    needed, layout, generator = {each.name for each in session.get_inputs()}, policy.layout, np.random.default_rng(1)
    carried = {
        "state": np.zeros((1, policy.bundle.architecture.state_size), np.float32),
        "previous_action": np.full((1, layout.continuous_count), np.nan, np.float32),
        "trim_state": np.zeros((1, layout.continuous_count + 3), np.float32),
    }
    rows = []
    for obs, mask in zip(unflatten(policy.observation_space, observations), masks, strict=True):
        inputs = {
            ".".join(("obs", *path)): leaf_values(np.array([obs]), path) for path, _ in leaves(policy.observation_space)
        }
        inputs |= {name: value for name, value in carried.items() if name in needed}
        if not mask.all():
            inputs["mask"] = mask[None].astype(bool)
        if explore:
            inputs["noise"] = generator.standard_normal((1, layout.continuous_count + layout.logit_count), np.float32)
        inputs = {name: np.ascontiguousarray(value) for name, value in inputs.items()}
        found = dict(zip([each.name for each in session.get_outputs()], session.run(None, inputs), strict=True))
        action = np.hstack(
            [found[".".join(("action", *path))].reshape(1, -1) for path, _ in leaves(policy.action_space)]
        )
        previous = layout.split(unflatten(policy.action_space, action))[0].astype(np.float32)
        carried = {
            "state": found.get("next_state"),
            "previous_action": previous,
            "trim_state": found.get("next_trim_state"),
        }
        rows.append((action[0], found.get("mean", [[]])[0], found.get("logits", [[]])[0]))
    action, mean, logits = (np.array(column, float) for column in zip(*rows, strict=True))
    return {"action": action, "mean": mean, "log_probs": _normalised(policy, logits, masks)}


def run_json(policy, folder, observations, masks):
    program = runpy.run_path(str(write_export(policy.bundle, "json", folder) / "selftest.py"))
    record = json.loads((folder / "policy.json").read_text())
    state, action, rows = [0.0] * record["state_size"], record["initial_action"], []
    state, kept = [] if record["history"] > 1 else state, {}
    for obs, mask in zip(observations, masks, strict=True):
        mean, logits, _ = program["distribution"](record, np.nan_to_num(obs, posinf=0, neginf=0).tolist(), state)
        readings = [value if np.isfinite(value) else None for value in obs.tolist()]
        if record["trim_of"]:
            action, state = program["trimmed"](record, readings, state, action, kept)
        else:
            action, state = program["act"](record, readings, mask.tolist(), state, action)
        if record["history"] > 1:
            state = program["with_step"](record, state, readings, action)
        rows.append((action, mean, logits))
    action, mean, logits = (np.array(column, float) for column in zip(*rows, strict=True))
    return {"action": action, "mean": mean, "log_probs": _normalised(policy, logits, masks)}


RUNNERS = {"c": run_c, "matlab": run_matlab, "onnx": run_onnx, "json": run_json}
