// A step goes through all its layers a strip of tokens at a time, while the strip is in the cache.
//
// Where the weights are small, each thread takes strips of its own and waits for nobody. Where
// they are large, or the tokens few, the team takes each strip together and divides the weights.
// A forward pass sums nothing, so it is solo with large weights too, if the strips can be so long
// that each repays packing them anew.
#pragma once

#include "team.h"

struct Strip {
    Member team;      // this thread's place in the team that works on it
    Index thread;     // this thread's index in the thread pool
    Range units;      // its tokens or windows
    Index first_row;  // the tokens in the strips before it
    Index rows;       // its own tokens
};

// What a step has to do.
struct Work {
    Index units;
    Index unit_rows;          // the most tokens in a unit
    Index row_values;         // the floats that a token takes in a strip's buffers
    Index weights;            // the floats in the step's linear layers
    bool needs_team = false;  // because strips add to the same places
};

// How that work is cut into strips.
struct Plan {
    // In floats and in tokens. A solo strip suits a core's second cache, and a team's the third.
    static constexpr Index kSoloWeights = 400'000, kSoloValues = 100'000, kSoloRows = 192;
    static constexpr Index kForwardSoloWeights = 1'200'000;  // no thread has gradients to hold
    static constexpr Index kTeamValues = 1'500'000, kTeamRows = 768, kLongRows = 384;

    Index units, strips;
    bool packs_ahead;  // the weights, once for all strips
    bool is_solo;
    Index most_rows;

    Plan(const Pass& call, Work work) : units(work.units) {
        const Index unit_rows = work.unit_rows, row_values = work.row_values;
        const Index solo_units =
            std::max<Index>(std::max(kSoloValues / row_values, kSoloRows) / unit_rows, 1);
        const Index most_weights = call.is_backward != 0 ? kSoloWeights : kForwardSoloWeights;
        packs_ahead = work.weights <= most_weights && units * unit_rows >= 128 * call.threads &&
                      units >= 2 * call.threads && !work.needs_team;
        const Index long_strips = units / ceil_div(kLongRows, unit_rows) / call.threads;  // each
        is_solo = packs_ahead || (call.is_backward == 0 && call.threads > 1 && long_strips > 0);
        if (packs_ahead) {
            strips = round_up(ceil_div(units, solo_units), call.threads);
            strips = std::min(strips, units);
        } else if (is_solo) {
            strips = long_strips * call.threads;
        } else {
            const Index rows = std::max({kTeamValues / row_values, kTeamRows, 64 * call.threads});
            strips = ceil_div(units, std::max<Index>(rows / unit_rows, 1));
        }
        most_rows = ceil_div(units, std::max<Index>(strips, 1)) * unit_rows;
    }
};

// Calls `body(team, units)` for the strips that this thread has a part in.
template <class Body>
void for_strips(const Pass& call, const Plan& plan, const Member& member, Queue& queue, Body body) {
    const auto take = [&](Index strip) {
        body(plan.is_solo ? Member{} : member, part_of(plan.units, strip, plan.strips));
    };
    if (plan.is_solo && call.is_backward == 0) return queue.drain(plan.strips, take);
    const Range own = plan.is_solo ? member.share(plan.strips) : Range{0, plan.strips};
    for (Index strip = own.begin; strip < own.end; ++strip) take(strip);
}
