"""Checks the GPU route from the kernels to a resumed training, and writes one report to paste.

Each part is a process with a time limit of its own. This one imports no torch, so that no fault of
a kernel or a driver can take the report with it.
"""

import argparse
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .environment import ROOT, examine, variables
from .parts import all_parts

FAULTS = ('FAILED', 'TIMED OUT')
HEAD, TAIL = 30, 70  # lines of a part's output that the report keeps
RUNNING = set()


class Result(NamedTuple):
    name: str
    verdict: str
    seconds: float
    command: str
    output: str


def run_part(part, env, details, patience=1):
    """Run one part to its end or its limit, with its whole output in a file."""
    if part.obstacle:
        return Result(part.name, 'skipped', 0, '', part.obstacle)
    log, start = details / f'{part.name}.log', time.monotonic()
    with log.open('w') as file:
        streams = dict(stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        process = subprocess.Popen(
            part.command, cwd=ROOT, env=env | part.env, start_new_session=True, **streams
        )
    RUNNING.add(process)
    try:
        verdict = 'FAILED' if process.wait(part.limit * patience) else 'passed'
    except subprocess.TimeoutExpired:
        verdict = 'TIMED OUT'
        send(process, signal.SIGINT)  # at which pytest says how far it has come
        with suppress(subprocess.TimeoutExpired):
            process.wait(part.grace)
    send(process, signal.SIGKILL)  # what is left would hold the GPU during the benchmark
    RUNNING.remove(process)
    output = log.read_text(errors='replace').strip()
    if verdict == 'FAILED':
        output += f'\nExit status {process.returncode}'
    elif verdict == 'passed' and 'pytest' in part.command:
        verdict = 'passed' if ' passed' in output.splitlines()[-1] else 'skipped'
    return Result(part.name, verdict, time.monotonic() - start, shlex.join(part.command), output)


def send(process, number):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def report(machine, results, seconds):
    """Return Markdown: a table of the verdicts, and then what each part printed."""
    lines = ['# The GPU route of swin-backbone', '', machine, '']
    lines += ['| Part | Verdict | Seconds |', '|---|---|---|']
    lines += [f'| {one.name} | {one.verdict} | {one.seconds:.0f} |' for one in results]
    lines += ['', f'In all, {seconds:.0f} seconds.']
    for one in results:
        output = [line[:300] for line in one.output.splitlines()]
        if len(output) > HEAD + TAIL:
            output[HEAD:-TAIL] = [f'[... the rest is in details.zip, as {one.name}.log]']
        command = [f'$ {one.command}'] if one.command else []
        lines += ['', f'## {one.name}: {one.verdict}', '', '```text', *command, *output, '```']
    return '\n'.join([*lines, ''])


def write_results(text, details, out):
    """Replace the two files: the report, and the archive of every log and measurement."""
    (out / 'partial.md').write_text(text, 'utf-8')
    (out / 'partial.md').replace(out / 'report.md')
    Path(shutil.make_archive(out / 'partial', 'zip', details)).replace(out / 'details.zip')


def prove(machine, parts, env, details, out, one_by_one=False, patience=1):
    """Run the parts, and renew the report after each. Returns whether none had a fault."""
    results, start = {}, time.monotonic()
    together = [] if one_by_one else [part for part in parts if not part.is_timed]
    for group in filter(None, [together, *([part] for part in parts if part not in together)]):
        with ThreadPoolExecutor(len(group)) as pool:
            jobs = [pool.submit(run_part, part, env, details, patience) for part in group]
            try:
                for job in as_completed(jobs):
                    one = job.result()
                    results[one.name] = one
                    print(f'{one.name}: {one.verdict}, in {one.seconds:.0f} s', flush=True)
                    done = [results[part.name] for part in parts if part.name in results]
                    text = report(machine, done, time.monotonic() - start)
                    waiting = [part.name for part in parts if part.name not in results]
                    if waiting:
                        text += f'\nNot finished: {", ".join(waiting)}\n'
                    write_results(text, details, out)
            finally:  # at Ctrl-C, which the parts do not get from the terminal
                for process in list(RUNNING):
                    send(process, signal.SIGINT)
    return not any(one.verdict in FAULTS for one in results.values())


def main():
    parser = argparse.ArgumentParser('python -m tests.proof', description=__doc__.splitlines()[0])
    add = parser.add_argument
    add('parts', nargs='*', help='run only the parts whose names start with one of these')
    add('--wheels', type=Path, help='a folder with the wheels of tests/proof/wheels.txt')
    add('--out', type=Path, default='work_dirs/proof', help='for report.md and details.zip')
    add('--cpu', action='store_true', help='rehearse, with the CPU standing in for the GPU')
    add('--one-by-one', action='store_true', help='run no two parts at once, as with --cpu')
    add('--patience', type=float, default=1, metavar='FACTOR', help='multiply each time limit')
    args = parser.parse_args()
    if not args.patience > 0:
        parser.error(f'--patience must be above 0, got {args.patience:g}')
    if args.wheels and not any(args.wheels.glob('*.whl')):
        parser.error(f'{args.wheels} holds no wheels')
    out = args.out.resolve()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with tempfile.TemporaryDirectory(prefix='swin-proof-') as scratch:
        env = variables(args.wheels, Path(scratch), args.cpu)
        machine = examine(env)
        if not (machine.gpus or args.cpu):
            sys.exit(f'torch finds no GPU: {machine.text}\nTo rehearse without one, give --cpu')
        details = Path(scratch, 'details')
        details.mkdir()
        parts = all_parts(machine, Path(scratch), details)
        names = [part.name for part in parts]
        for start in args.parts:
            if not any(name.startswith(start) for name in names):
                parser.error(f'no part is called {start}. There are: {", ".join(names)}')
        parts = [part for part in parts if part.name.startswith(tuple(args.parts) or '')]
        print(machine.text, flush=True)
        out.mkdir(parents=True, exist_ok=True)
        one_by_one = args.one_by_one or args.cpu
        is_sound = prove(machine.text, parts, env, details, out, one_by_one, args.patience)
    print(f'The report to paste: {out / "report.md"}')
    sys.exit(not is_sound)


if __name__ == '__main__':
    main()
