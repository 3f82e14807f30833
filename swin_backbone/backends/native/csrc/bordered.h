// A map with a border of zeros, on which a bilinear sample needs no check of its four corners.
#pragma once

#include "vector.h"

// Pixels are numbered row by row. One column of the border serves both sides. Two rows of it lie
// above the map, so pixel 0 is the corner of a sample that is all zeros, and one lies below.
struct Bordered {
    Index height, width;

    Index pitch() const { return width + 1; }
    Index pixels() const { return (height + 3) * pitch() + 1; }
    Index at(Index y, Index x) const { return (y + 2) * pitch() + x + 1; }
};
