// Matrix products of any size, by one thread or by a team.
#pragma once

#include "amx.h"
#include "memory.h"
#include "team.h"

// A block of the right operand is at most this large, and stays in the second cache.
constexpr Index kBlockSteps = 384, kBlockPanels = 192 / kTileColumns;

// A product's right operand, (depth, columns). One that is used again and again is packed ahead.
struct Right {
    View view{};
    Index depth = 0, columns = 0;
    bool pairs = false;
    Floats packed{};

    Index panels() const { return ceil_div(columns, kTileColumns); }
    bool is_for_amx() const { return kMayHaveAmx && pairs && has_amx(); }
    // The steps in a panel that is `part` deep.
    Index steps(Index part) const { return is_for_amx() ? amx_steps(part) : steps_of(part, pairs); }
    Index panel_size() const { return steps(depth) * kTileColumns; }

    void make_room() { packed = Floats(panels() * panel_size()); }

    void pack_ahead(const Member& member) const {
        if (packed == nullptr) return;
        const Range own = member.share(panels());
        pack(own, {0, depth}, packed + own.begin * panel_size(), panel_size());
    }

    void pack(Range some, Range depths, float* to, Index size) const {
        const Index first = some.begin * kTileColumns;
        const Index count = std::min(some.end * kTileColumns, columns) - first;
        if (count <= 0) return;
        const View part = view.from(depths.begin, first);
        if (!kMayHavePairs || !pairs)
            return pack_panels<false>(part, depths.size(), count, to, size);
        pack_panels<kMayHavePairs>(part, depths.size(), count, to, size);
        for (Index panel = 0; panel < some.size(); ++panel, to += size) {
            std::fill(to + steps_of(depths.size(), true) * kTileColumns,
                      to + steps(depths.size()) * kTileColumns, 0.0F);
        }
    }
};

// One thread's means of multiplying.
class Multiplier {
  public:
    // result = a b + start. Calls `finish(rows, columns)` on each piece while it is in the cache.
    template <class Finish>
    void multiply(const Member& team, View a, Index rows, const Right& b, Result result,
                  Finish finish) {
        const auto [tiles, panels] = own_part(team, ceil_div(rows, kTileRows), b.panels());
        const Range own_rows = {tiles.begin * kTileRows, std::min(tiles.end * kTileRows, rows)};
        if (own_rows.size() <= 0) return;
        const Index most = kBlockSteps * (b.pairs ? 2 : 1);
        const Index each = round_up(ceil_div(b.depth, ceil_div(b.depth, most)), 32);
        // A shallow block may be wider, so that the rows of `a` are read and packed less often.
        const Index widest = kBlockSteps * kBlockPanels / b.steps(each);
        const Index groups = ceil_div(panels.size(), widest);
        for (Index group = 0; group < groups; ++group) {
            const Range part = part_of(panels.size(), group, groups);
            const Range some = {panels.begin + part.begin, panels.begin + part.end};
            Result to = result;
            for (Index k = 0; k < b.depth; k += each) {
                const Range depths = {k, std::min(k + each, b.depth)};
                const View left = a.from(0, k);
                const Block right = packed(b, some, depths);
                const auto finish_if_last = [&](Range done) {
                    if (depths.end == b.depth) finish(done, right.columns);
                };
                if (b.is_for_amx()) {
                    multiply_block_on_amx(left, own_rows, right, to, rows_, finish_if_last);
                } else if (kMayHavePairs && b.pairs) {
                    multiply_block<kMayHavePairs>(left, own_rows, right, to, finish_if_last);
                } else {
                    multiply_block<false>(left, own_rows, right, to, finish_if_last);
                }
                to.start = result.data;  // the next block adds to this one's
                to.start_stride = result.stride;
            }
        }
    }

    void multiply(const Member& team, View a, Index rows, const Right& b, Result result) {
        multiply(team, a, rows, b, result, [](Range /*rows*/, Range /*columns*/) {});
    }

  private:
    // This thread's tiles of rows, and its panels. Threads that share rows read them twice, and
    // threads that share panels pack them twice.
    static std::pair<Range, Range> own_part(const Member& team, Index tiles, Index panels) {
        constexpr Index kPacking = 48 / kTileRows;  // a panel's, in tiles
        const auto cost = [&](Index across) {
            return ceil_div(panels, across) * (ceil_div(tiles, team.count / across) + kPacking);
        };
        Index best = 1;
        for (Index across = 2; across <= team.count; ++across) {
            if (team.count % across == 0 && cost(across) < cost(best)) best = across;
        }
        return {part_of(tiles, team.index / best, team.count / best),
                part_of(panels, team.index % best, best)};
    }

    // A part of `b`, which is packed now unless it was packed ahead.
    Block packed(const Right& b, Range panels, Range depths) const {
        const Range columns = {panels.begin * kTileColumns,
                               std::min(panels.end * kTileColumns, b.columns)};
        if (b.packed != nullptr) {
            const Index skipped = b.steps(depths.begin) * kTileColumns;
            return {.first = b.packed + panels.begin * b.panel_size() + skipped,
                    .panel_size = b.panel_size(),
                    .depth = depths.size(),
                    .columns = columns};
        }
        const Index panel_size = b.steps(depths.size()) * kTileColumns;
        b.pack(panels, depths, panels_, panel_size);
        return {
            .first = panels_, .panel_size = panel_size, .depth = depths.size(), .columns = columns};
    }

    // result = a b + start, for some `rows` of `a`. Calls `finish(rows)` on each tile's rows.
    template <bool kPairs, class Finish>
    void multiply_block(View a, Range rows, Block b, Result result, Finish finish) {
        const auto [first, panel_size, depth, columns] = b;
        const Index steps = steps_of(depth, kPairs);
        for (Index row = rows.begin; row < rows.end; row += kTileRows) {
            const Index count = std::min<Index>(kTileRows, rows.end - row);
            View left = a.from(row, 0);
            if (kPairs && left.column_step != 1) {
                const Index lane = (row - rows.begin) % kLanes;
                if (lane == 0) pack_transposed_pairs(left, rows.end - row, depth, rows_);
                left = {rows_ + lane, 1, kLanes};
            } else if (kPairs) {
                left = pack_pairs(left, count, depth, rows_);
            } else if (kTileRows <= 4 && left.column_step != 1 && count == kTileRows) {
                left = pack_transposed(left, steps, rows_);
            }
            Product tile = {.a = left,
                            .b = first,
                            .b_stride = kTileColumns,
                            .out = nullptr,
                            .out_stride = result.stride,
                            .depth = steps,
                            .start = nullptr,
                            .start_stride = result.start_stride};
            for (Index at = columns.begin; at < columns.end;
                 at += kTileColumns, tile.b += panel_size) {
                tile.out = result.data + row * result.stride + at;
                if (result.start != nullptr)
                    tile.start = result.start + row * result.start_stride + at;
                for (Index r = 0; r < count; ++r) {  // these arrive while the tile is computed
                    for (Index v = 0; v < kTileColumns; v += 16)
                        __builtin_prefetch(tile.out + r * result.stride + v, 1);
                }
                multiply_tile<kPairs>(tile, count,
                                      ceil_div(std::min(kTileColumns, columns.end - at), kLanes));
            }
            finish(Range{row, row + count});
        }
    }

    Floats panels_{kBlockSteps * kBlockPanels * kTileColumns};
    Floats rows_{kBlockSteps * (kMayHaveAmx ? 2 * kAmxRows : std::max(kTileRows, kLanes)) + kLanes};
};
