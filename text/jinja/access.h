// Looking inside values. What is not there is undefined, and looking inside that throws a Failure.

#ifndef BERTH_TEXT_JINJA_ACCESS_H_
#define BERTH_TEXT_JINJA_ACCESS_H_

#include <string_view>

#include "text/jinja/value.h"

namespace berth::jinja {

// Null if there is no such key.
const Value* FindEntry(const Entries& entries, const Value& key);
void SetEntry(Entries& entries, Value key, Value value);

// object.name tries methods before items, and object[key] the reverse, as in Jinja. So
// schema.items is a method, and so is schema['items'] if the dict has no such key.
Value GetAttribute(const Value& object, const Value& name);
Value GetItem(const Value& object, const Value& key);

// A bound that is left out is none.
Value GetSlice(const Value& object, const Value& start, const Value& stop, const Value& step);

// What a loop would go through, as a value that is_list().
Value ListOf(const Value& iterable);
// A dict's keys and values, as tuples.
Items PairsOf(const Value& dict);
size_t LengthOf(const Value& value);

}  // namespace berth::jinja

#endif  // BERTH_TEXT_JINJA_ACCESS_H_
