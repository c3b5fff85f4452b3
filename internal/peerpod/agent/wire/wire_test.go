package wire

import (
	"maps"
	"testing"

	"google.golang.org/protobuf/proto"
)

// In these encodings, \x0a starts field 1 as bytes, \x12 field 2 as bytes, and \x08 field 1 as a varint.
func TestReadingFields(t *testing.T) {
	for name, test := range map[string]struct {
		message, text string
		set           bool
	}{
		"an empty message":           {},
		"a string":                   {message: "\x0a\x02hi", text: "hi"},
		"another field":              {message: "\x12\x02hi"},
		"the last string wins":       {message: "\x0a\x01a\x12\x01b\x0a\x01c", text: "c"},
		"a bool":                     {message: "\x08\x01", set: true},
		"the last bool wins":         {message: "\x08\x01\x08\x00"},
		"a truncated field":          {message: "\x0a\x01a\x0a\x05b", text: "a"},
		"a field after an error":     {message: "\x00\x0a\x01a"},
		"a length that would wrap":   {message: "\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"},
		"one number with both types": {message: "\x0a\x01a\x08\x01", text: "a", set: true},
	} {
		if text, set := Message(test.message).Text(1), Message(test.message).Bool(1); text != test.text || set != test.set {
			t.Errorf("%s: got %q and %t", name, text, set)
		}
	}
}

func TestEdit(t *testing.T) {
	for name, test := range map[string]struct{ message, want string }{
		"no such field":     {"\x12\x01b", "\x12\x01b"},
		"between others":    {"\x12\x01b\x0a\x00\x18\x07", "\x12\x01b\x0a\x03\x12\x01x\x18\x07"},
		"a repeated field":  {"\x0a\x00\x0a\x00", "\x0a\x03\x12\x01x\x0a\x03\x12\x01x"},
		"another wire type": {"\x08\x01", "\x08\x01"},
		"a malformed end":   {"\x0a\x00\xff", "\x0a\x03\x12\x01x\xff"},
	} {
		message := Message(test.message)
		got := message.Edit(1, func(inner Message) Message { return inner.With(2, "x") })
		if string(got) != test.want || string(message) != test.message {
			t.Errorf("%s: got %q, and the original is %q", name, got, message)
		}
	}
}

func TestALaterEntryReplacesItsKey(t *testing.T) {
	got := Message{}.WithEntry(1, "a", "old").WithEntry(1, "b", "").WithEntry(2, "c", "other").WithEntry(1, "a", "new").Map(1)
	if want := (map[string]string{"a": "new", "b": ""}); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAMessageSurvivesTheProtobufCodec(t *testing.T) {
	sent := Message{}.With(1, "id").With(99, "unknown")
	encoded, err := proto.Marshal(sent.Proto())
	if err != nil {
		t.Fatal(err)
	}
	got, err := Receive(func(into any) error { return proto.Unmarshal(encoded, into.(proto.Message)) })
	if err != nil || string(got) != string(sent) {
		t.Errorf("got %q and %v", got, err)
	}
}
