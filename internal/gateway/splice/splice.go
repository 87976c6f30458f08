// Package splice changes parts of a JSON document, and leaves the rest byte for byte: unknown
// and repeated fields must reach the host's validation. It imports no other Sublet package.
//
// Input must be valid JSON. A value of another type than an edit expects is left alone.
package splice

import (
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"
)

// Edit turns one JSON value into another. An empty result takes the value out of its object.
type Edit func(value string) string

// Members edits each member of an object, and may rename it.
func Members(object string, edit func(key, value string) (newKey, newValue string)) string {
	parsed := gjson.Parse(object)
	if !parsed.IsObject() {
		return object
	}
	parts := make([]string, 1, 32)
	parts[0] = "{"
	parsed.ForEach(func(key, value gjson.Result) bool {
		newKey, newValue := edit(key.Str, value.Raw)
		if newValue == "" {
			return true
		}
		if len(parts) > 1 {
			parts = append(parts, ",")
		}
		if newKey != key.Str {
			key.Raw = Quote(newKey)
		}
		parts = append(parts, key.Raw, ":", newValue)
		return true
	})
	return strings.Join(append(parts, "}"), "")
}

// Elements lists those of an array.
func Elements(array string) (elements []string) {
	if parsed := gjson.Parse(array); parsed.IsArray() {
		parsed.ForEach(func(_, element gjson.Result) bool {
			elements = append(elements, element.Raw)
			return true
		})
	}
	return elements
}

// Array is the opposite of Elements.
func Array(elements []string) string { return "[" + strings.Join(elements, ",") + "]" }

// At edits the values at a path of keys with dots between them. # stands for each element of an array.
func At(value, path string, edit Edit) string {
	if path == "" {
		return edit(value)
	}
	first, rest, _ := strings.Cut(path, ".")
	if first != "#" {
		return Members(value, func(key, member string) (string, string) {
			if key == first {
				member = At(member, rest, edit)
			}
			return key, member
		})
	}
	elements := Elements(value)
	if len(elements) == 0 {
		return value
	}
	for i, element := range elements {
		elements[i] = At(element, rest, edit)
	}
	return Array(elements)
}

// ReplaceNull returns an empty object for null, and any other value as it is.
func ReplaceNull(value string) string {
	if strings.TrimSpace(value) == "null" {
		return "{}"
	}
	return value
}

// Upsert edits a member of an object, as null if it is missing. Null counts as an empty object.
func Upsert(object, key string, edit Edit) string {
	found := false
	object = Members(ReplaceNull(object), func(name, value string) (string, string) {
		if name == key {
			found, value = true, edit(value)
		}
		return name, value
	})
	if found || !strings.HasPrefix(object, "{") {
		return object
	}
	members := strings.TrimSuffix(object, "}")
	if members != "{" {
		members += ","
	}
	return members + Quote(key) + ":" + edit("null") + "}"
}

// Set gives an object's member a value.
func Set(object, key, value string) string {
	return Upsert(object, key, func(string) string { return value })
}

// Text edits strings that are not empty.
func Text(change func(string) string) Edit {
	return func(value string) string {
		if text := gjson.Parse(value).Str; text != "" {
			if changed := change(text); changed != text {
				return Quote(changed)
			}
		}
		return value
	}
}

// Quote makes text a JSON string.
func Quote(text string) string {
	quoted, _ := json.Marshal(text) // Any string can be.
	return string(quoted)
}
