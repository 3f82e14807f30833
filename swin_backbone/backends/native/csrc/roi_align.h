// RoIAlign's average, from a map (B, C, H, W) to bins (boxes, C, h, w), and its gradient.
//
// A job is a few channels of one image. It transposes them so that a pixel's channels are one cache
// line, and goes through that image's boxes in order. No two jobs write to one place, so any number
// of threads gives the same bits.
#pragma once

#include "channels.h"
#include "memory.h"
#include "roi_taps.h"
#include "transpose.h"

template <class Pixel>
class RoiAlign {
  public:
    explicit RoiAlign(const RoiAlignCall& call)
        : call_(call),
          bins_(call.bins_y * call.bins_x),
          blocks_(ceil_div(call.channels, kCount)),
          down_(call.height, call.bins_y, call.samples),
          across_(call.width, call.bins_x, call.samples),
          images_(call.batch) {
        Index most_rows = 0;
        for (Index index = 0; index < call.box_count; ++index) {
            const Box& box = reinterpret_cast<const Box*>(call.boxes)[index];
            Image& image = images_[static_cast<Index>(box.image)];
            image.boxes.push_back(index);
            image.rows = Taps::hull(image.rows, down_.add_box(box.y, box.height));
            across_.add_box(box.x, box.width);
            most_rows = std::max(most_rows, image.rows.size());
        }
        const Index workers = std::min(call.threads, call.batch * blocks_);
        const Index floats = (most_rows * call.width + bins_) * kCount;
        for (Index i = 0; kTransposed && i < workers; ++i) buffers_.emplace_back(floats);
    }

    void run(const Member& member) {
        if (member.index >= call_.batch * blocks_) return;
        queue_.drain(call_.batch * blocks_, [&](Index job) {
            float* buffer = kTransposed ? static_cast<float*>(buffers_[member.index]) : nullptr;
            run_job(job / blocks_, job % blocks_ * kCount, buffer);
        });
    }

  private:
    static constexpr Index kCount = Pixel::kCount;
    static constexpr bool kTransposed = kCount > 1;  // one channel is taken where it lies

    struct Image {
        std::vector<Index> boxes;
        Range rows = Taps::kNothing;  // that they reach
    };

    void run_job(Index index, Index channel, float* buffer) const {
        const Image& image = images_[index];
        if (image.rows.size() <= 0) return;
        const bool is_backward = call_.is_backward != 0;
        const Index count = std::min(kCount, call_.channels - channel), top = image.rows.begin;
        const Index area = call_.height * call_.width, reached = image.rows.size() * call_.width;
        float* map = call_.map + (index * call_.channels + channel) * area + top * call_.width;
        float* pixels = kTransposed ? buffer + bins_ * kCount : map;
        if (kTransposed && (is_backward || count < kCount)) {
            std::fill_n(buffer, (bins_ + reached) * kCount, 0.0F);
        }
        if (kTransposed && !is_backward) transpose({map, area}, count, reached, {pixels, kCount});
        for (const Index box : image.boxes) {
            float* out = call_.out + (box * call_.channels + channel) * bins_;
            float* bins = kTransposed ? buffer : out;
            if (is_backward) {
                if (kTransposed) transpose({out, bins_}, count, bins_, {bins, kCount});
                spread(box, bins, pixels, top);
            } else {
                average(box, pixels, top, bins);
                if (kTransposed) transpose({bins, kCount}, bins_, count, {out, bins_});
            }
        }
        if (kTransposed && is_backward) transpose({pixels, kCount}, reached, count, {map, area});
    }

    // `pixels` begins at the map's row `top`.
    void average(Index box, const float* pixels, Index top, float* bins) const {
        for_bins(box, [&, width = call_.width](Index bin, Taps::Bin rows, Taps::Bin columns) {
            Pixel total = {};
            for (const Tap y : rows) {
                const float* row = pixels + (y.pixel - top) * width * kCount;
                Pixel line = {};
                for (const Tap x : columns) line = line.plus(x.weight, Pixel::at(row, x.pixel));
                total = total.plus(y.weight, line);
            }
            total.put(bins, bin);
        });
    }

    void spread(Index box, const float* bins, float* pixels, Index top) const {
        for_bins(box, [&, width = call_.width](Index bin, Taps::Bin rows, Taps::Bin columns) {
            const Pixel gradient = Pixel::at(bins, bin);
            for (const Tap y : rows) {
                float* row = pixels + (y.pixel - top) * width * kCount;
                const Pixel line = Pixel{}.plus(y.weight, gradient);
                for (const Tap x : columns) {
                    Pixel::at(row, x.pixel).plus(x.weight, line).put(row, x.pixel);
                }
            }
        });
    }

    template <class Body>
    INLINE void for_bins(Index box, Body body) const {
        const Index height = call_.bins_y, width = call_.bins_x;
        for (Index y = 0; y < height; ++y) {
            const Taps::Bin rows = down_.at(box, y);
            for (Index x = 0; x < width; ++x) body(y * width + x, rows, across_.at(box, x));
        }
    }

    const RoiAlignCall& call_;
    Index bins_, blocks_;
    Taps down_, across_;
    std::vector<Image> images_;
    std::vector<Floats> buffers_;  // for each thread: a box's bins, then the rows that are reached
    Queue queue_;
};

// What the kernel writes to must hold zeros: it passes over what no box reaches.
inline void roi_align_step(const RoiAlignCall& call) {
    const auto run = [&](auto step) {
        in_parallel(call, [&](const Member& member) { step.run(member); });
    };
    if (call.channels < 4) return run(RoiAlign<Channels<float, 1>>(call));  // such as masks
    run(RoiAlign<Channels<Vec, 16 / kLanes>>(call));
}
