// Shares out work whose items are independent. A thread group takes a stretch of one row of the shape, a few items for
// each thread: those from `first` on, a thread group apart, before `end`.

struct Items {
    Place at;
    uint first, end;
};

FN uint row_count() {
    return args.shape[1] * args.shape[2] * args.shape[3];
}

FN Place place_in_shape(uint row) {
    return nth_place(row, args.shape[1], args.shape[2]);
}

FN Items my_items() {
    const uint stretches = parts_of(args.shape[0], args.stretch);
    const uint row = thread_group_index(workgroup_index() / stretches);
    const uint start = workgroup_index() % stretches * args.stretch;
    Items items;
    items.at = place_in_shape(min(row, row_count() - 1));
    items.first = start + thread_group_rank();
    items.end = row < row_count() ? min(start + args.stretch, args.shape[0]) : 0u;
    return items;
}
