"""Every Triton kernel on maps so small that each access is near an edge, for compute-sanitizer."""

import os

import torch

if not torch.cuda.is_available():
    os.environ['TRITON_INTERPRET'] = '1'  # read when the kernels are first imported

from swin_backbone.backends import Windows

from ..backends import operators, samples

ONE_TILE, SEVERAL_TILES = Windows((3, 8), (7, 7), (3, 3)), Windows((2, 13), (12, 12), (6, 6))


def main():
    device, half = ('cuda', torch.bfloat16) if torch.cuda.is_available() else ('cpu', torch.float16)
    torch.manual_seed(0)
    cases = {
        'one token': (samples.attention(1, Windows((1, 1), (7, 7), (3, 3)), 1, 24), half),
        'V2, one tile': (samples.attention(1, ONE_TILE, 1, 16, cosine=True), half),
        'several tiles': (samples.attention(1, SEVERAL_TILES, 1, 24), half),
        'V2, fp32': (
            samples.attention(1, Windows((2, 5), (4, 4), (2, 2)), 1, 16, True),
            torch.float32,
        ),
        'attention branch': (samples.branch(2, ONE_TILE, 1, 24, kept=[1, 0]), half),
        "V2's MLP": (samples.branch(2, ONE_TILE, 1, 24, v2=True, hidden=72, kept=[0, 1]), half),
        'merge': (samples.patches((1, 3, 5, 12), (2, 2), 24, False), half),
        'output norm': (samples.output_norm((1, 3, 5, 40)), half),
    }
    for name, (sample, dtype) in cases.items():
        samples.assert_like_reference('triton', *sample, dtype, device)
        print(f'{name}: as the reference')
    attention = operators.deformable_attention(1, 3, 1, 24, [(2, 3), (1, 1)], 3, 4, True)
    for x, step in (attention, operators.focal_loss(3, 5, 2.0, True)):
        operators.assert_like_reference('triton', x, step, half, device)
        print(f'{type(step).__name__}: as the reference')


if __name__ == '__main__':
    main()
