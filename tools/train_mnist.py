#!/usr/bin/env python
"""The backbone in plain PyTorch: a tiny Swin with a linear head learns MNIST from scratch."""

import argparse
import gzip
import time
from pathlib import Path

import torch
from torch import Tensor, nn

from swin_backbone import SwinBackbone

BATCH = 128


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = SwinBackbone(
            pretrain_img_size=28,
            in_channels=1,
            embed_dims=48,
            depths=(2, 2),
            num_heads=(3, 6),
            window_size=4,
            mlp_ratio=2,
            out_indices=(1,),
            use_abs_pos_embed=True,
            drop_path_rate=0.0,
        )
        self.backbone.init_weights()
        self.head = nn.Linear(self.backbone.num_features[-1], 10)

    def forward(self, images: Tensor) -> Tensor:
        (features,) = self.backbone(images)  # (B, 96, 4, 4)
        return self.head(features.mean((2, 3)))


def read_split(folder: Path, name: str) -> tuple[Tensor, Tensor]:
    def read(file: str, header: int) -> Tensor:
        content = bytearray(gzip.decompress((folder / file).read_bytes()))
        return torch.frombuffer(content, dtype=torch.uint8, offset=header)

    images = read(f'{name}-images-idx3-ubyte.gz', 16).view(-1, 1, 28, 28)
    return (images / 255 - 0.13) / 0.31, read(f'{name}-labels-idx1-ubyte.gz', 8).long()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('folder', type=Path, help="holds MNIST's four .gz files")
    parser.add_argument('--epochs', type=int, default=5)
    args = parser.parse_args()
    try:
        images, labels = read_split(args.folder, 'train')
        test_images, test_labels = read_split(args.folder, 't10k')
    except OSError as error:
        parser.error(str(error))

    torch.manual_seed(0)
    model = Classifier()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    steps = args.epochs * len(labels.split(BATCH))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, steps, pct_start=0.15)
    start = time.monotonic()
    for epoch in range(1, args.epochs + 1):
        model.train()
        for batch in torch.randperm(len(labels)).split(BATCH):
            loss = nn.functional.cross_entropy(
                model(images[batch]), labels[batch], label_smoothing=0.1
            )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.no_grad():
            guesses = torch.cat([model(part).argmax(1) for part in test_images.split(500)])
        accuracy = (guesses == test_labels).float().mean()
        print(
            f'epoch {epoch}: test accuracy {accuracy:.4f}, {time.monotonic() - start:.0f} s',
            flush=True,
        )


if __name__ == '__main__':
    main()
