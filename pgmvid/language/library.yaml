pgmvid: 1
name: library
doc: The models of Kohli's slides on higher-order inference, as types.

types:
  contrast_potts:
    doc: Neighbours pay for taking different labels, and pay less across a change of colour.
    takes: [label, colour, channels, edges, weight, reach]
    defaults: {edges: neighbours(label.over), weight: 1, reach: 20}
    for: (i, j) in edges
    energy: >
      weight * (label[i] != label[j])
      * exp(-sum((colour[i, k] - colour[j, k]) ** 2 for k in channels) / (2 * reach ** 2))

  truncated_linear:
    doc: Neighbours pay for the distance between their labels, up to `cap`.
    takes: [label, edges, weight, cap]
    defaults: {edges: neighbours(label.over), weight: 1, cap: inf}
    for: (i, j) in edges
    energy: weight[i, j] * min(abs(label[i] - label[j]), cap)

  truncated_quadratic:
    doc: Neighbours pay for the squared distance between their labels, up to `cap`.
    takes: [label, edges, weight, cap]
    defaults: {edges: neighbours(label.over), weight: 1, cap: inf}
    for: (i, j) in edges
    energy: weight[i, j] * min((label[i] - label[j]) ** 2, cap)

  associative:
    doc: A clique gains the `reward` of a class if all its members take that class. Rewards are 0 or more.
    takes: [label, cliques, members, reward]
    defaults: {reward: 1}
    for: s in cliques
    energy: min(0, min(inf * sum(label[i] != c for (s, i) in members) - reward[c] for c in label.labels))

  pn_potts:
    doc: A clique pays `agreed` for a class that all its members take, and otherwise `cap`, which is no less.
    takes: [label, cliques, members, cap, agreed]
    defaults: {cap: 1, agreed: 0}
    for: s in cliques
    energy: min(cap[s], min(agreed[c] + inf * sum(label[i] != c for (s, i) in members) for c in label.labels))

  robust_pn:
    doc: A clique pays `slope` for each member outside its commonest class, up to `cap`.
    takes: [label, cliques, members, slope, cap, importance]
    defaults: {slope: 1, importance: 1}
    for: s in cliques
    group: cliques[s]
    energy: >
      min(cap[s],
      min(slope[s] * sum(importance[i] * (label[i] != c) for (s, i) in members) for c in label.labels))

  scale_consistency:
    doc: >
      A segment with a label of its own, `parent`, pays `slope` for each member that differs from
      it, up to `cap`. Parents can be the members of a coarser scale.
    takes: [label, parent, members, slope, cap]
    defaults: {slope: 1}
    for: s in parent.over
    energy: >
      min(cap[s],
      min(cap[s] * (parent[s] != c) + slope[s] * sum(label[i] != c for (s, i) in members) for c in label.labels))

  patch_patterns:
    doc: >
      Each 3x3 patch pays for the nearest of some patterns, with `slope` for each pixel that
      differs from it, up to `cap`. `pattern` is (patterns, 3, 3).
    takes: [label, patterns, pattern, price, slope, cap]
    defaults: {price: 0, slope: 1}
    for: >
      (a, b, c, d, e, f, g, h, i) in stencil(label.over,
      [0, 0], [0, 1], [0, 2], [1, 0], [1, 1], [1, 2], [2, 0], [2, 1], [2, 2])
    energy: >
      min(cap, min(price[p] + slope * (
      (label[a] != pattern[p, 0, 0]) + (label[b] != pattern[p, 0, 1]) + (label[c] != pattern[p, 0, 2]) +
      (label[d] != pattern[p, 1, 0]) + (label[e] != pattern[p, 1, 1]) + (label[f] != pattern[p, 1, 2]) +
      (label[g] != pattern[p, 2, 0]) + (label[h] != pattern[p, 2, 1]) + (label[i] != pattern[p, 2, 2]))
      for p in patterns))

  field_of_experts:
    doc: Each 2x2 patch pays a Student's t cost on each filter's response. `filters` is (experts, 2, 2).
    takes: [label, experts, filters, weight]
    defaults: {weight: 1}
    for: (a, b, c, d) in stencil(label.over, [0, 0], [0, 1], [1, 0], [1, 1]), e in experts
    energy: >
      weight[e] * log(1 + (filters[e, 0, 0] * label[a] + filters[e, 0, 1] * label[b]
      + filters[e, 1, 0] * label[c] + filters[e, 1, 1] * label[d]) ** 2 / 2)

  second_order:
    doc: Three points in a line pay for the bend in their labels, up to `cap`, so that planes are free.
    takes: [label, weight, cap]
    defaults: {weight: 1, cap: inf}
    factors:
      across:
        for: (i, j, k) in stencil(label.over, [0, -1], [0, 0], [0, 1])
        energy: weight * min(abs(label[i] - 2 * label[j] + label[k]), cap)
      down:
        for: (i, j, k) in stencil(label.over, [-1, 0], [0, 0], [1, 0])
        energy: weight * min(abs(label[i] - 2 * label[j] + label[k]), cap)

  label_cost:
    doc: Each class that is used at all pays its `price`.
    takes: [label, price]
    for: c in label.labels
    energy: price[c] * any(label[i] == c for i in label.over)

  co_occurrence:
    doc: Each pair of classes in `pairs` pays its `price` if both are used.
    takes: [label, pairs, price]
    for: (a, b) in pairs
    energy: price[a, b] * (any(label[i] == a for i in label.over) and any(label[i] == b for i in label.over))

  count_cost:
    doc: The number of variables that take the class `of` pays that entry of `price`.
    takes: [label, of, price]
    defaults: {of: 1}
    energy: price[sum(label[i] == of for i in label.over)]

  exact_count:
    doc: Exactly `count` variables take the class `of`.
    takes: [label, of, count]
    defaults: {of: 1}
    require: sum(label[i] == of for i in label.over) == count

  marginal_statistics:
    doc: Each class pays for each variable by which its count misses its `share` of them all.
    takes: [label, share, weight]
    defaults: {weight: 1}
    for: c in label.labels
    energy: weight[c] * abs(sum(label[i] == c for i in label.over) - share[c] * len(label.over))

  size_prior:
    doc: The class `of` pays for the gap between its count and `size`, to the given `power`.
    takes: [label, of, size, weight, power]
    defaults: {of: 1, weight: 1, power: 1}
    energy: weight * abs(sum(label[i] == of for i in label.over) - size) ** power

  lower_envelope:
    doc: The least of some linear functions. `slope` is (pieces, variables, classes).
    takes: [label, pieces, offset, slope]
    defaults: {offset: 0}
    energy: min(offset[k] + sum(slope[k, i, label[i]] for i in label.over) for k in pieces)

  upper_envelope:
    doc: The greatest of some linear functions. `slope` is (pieces, variables, classes).
    takes: [label, pieces, offset, slope]
    defaults: {offset: 0}
    energy: max(offset[k] + sum(slope[k, i, label[i]] for i in label.over) for k in pieces)

  silhouette:
    doc: A ray meets an occupied cell exactly when it lies `inside` the silhouette.
    takes: [occupied, rays, crosses, inside]
    defaults: {inside: 1}
    for: r in rays
    require: any(occupied[i] for (r, i) in crosses) == (inside[r] != 0)

  cooperative_cut:
    doc: >
      The cut edges of each group pay their `strength` up to a total of `threshold`, and `discount`
      times it beyond. `edges` holds (group, i, j). The discount is from 0 to 1.
    takes: [label, groups, edges, strength, threshold, discount]
    defaults: {strength: 1, discount: 0}
    derived:
      cut[g]: sum(strength[g, i, j] * (label[i] != label[j]) for (g, i, j) in edges)
    for: g in groups
    energy: min(cut[g], discount * cut[g] + (1 - discount) * threshold[g])

  tight_box:
    doc: >
      The class `of` lies within the box from `low` to `high`, both included, and comes within
      `margin` of each side. With `connected` it then crosses the box (Lempitsky et al.).
    takes: [label, of, axes, low, high, margin, position]
    defaults: {of: 1, margin: 0, position: coordinates(label.over)}
    derived:
      inside[i]: all(low[a] <= position[i, a] and position[i, a] <= high[a] for a in axes)
    factors:
      outside:
        for: i in label.over
        require: inside[i] or label[i] != of
      near_side:
        for: a in axes
        require: any(label[i] == of for i in label.over if position[i, a] <= low[a] + margin[a])
      far_side:
        for: a in axes
        require: any(label[i] == of for i in label.over if position[i, a] >= high[a] - margin[a])
