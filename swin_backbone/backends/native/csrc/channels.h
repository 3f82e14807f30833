// A few channels of one pixel, which stay in registers.
#pragma once

#include "vector.h"

// As `kParts` vectors or floats.
template <class Part, int kParts>
struct Channels {
    static constexpr Index kCount = sizeof(Part) * kParts / sizeof(float);
    Part parts[kParts];

    INLINE static Channels at(const float* pixels, Index pixel) {
        Channels channels;
        UNROLL for (Index i = 0; i < kParts; ++i) {
            std::memcpy(&channels.parts[i], pixels + pixel * kCount + i * kLanes, sizeof(Part));
        }
        return channels;
    }

    INLINE void put(float* pixels, Index pixel) const {
        UNROLL for (Index i = 0; i < kParts; ++i) {
            std::memcpy(pixels + pixel * kCount + i * kLanes, &parts[i], sizeof(Part));
        }
    }

    INLINE Channels plus(float weight, const Channels& other) const {
        Channels total;
        UNROLL for (int i = 0; i < kParts; ++i) total.parts[i] = parts[i] + weight * other.parts[i];
        return total;
    }
};
