// Goes through the elements of the result, for which the including file defines `element`.

FN void main() {
    const Items items = my_items();
    const Row result = row_of(TW_RESULT, items.at);
    for (uint i = items.first; i < items.end; i += args.row_threads) {
        set(result, i, element(items.at, i));
    }
}
