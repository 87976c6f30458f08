package splice

import (
	"strings"
	"testing"
)

func TestEditsLeaveTheRestAlone(t *testing.T) {
	upper := Text(strings.ToUpper)
	for _, c := range []struct{ got, want string }{
		{At(`{"a":{"b":"x","b":"y","c":"z"},"n":1.50,"big":12345678901234567890}`, "a.b", upper), `{"a":{"b":"X","b":"Y","c":"z"},"n":1.50,"big":12345678901234567890}`},
		{At(`{"\u0061":"x","A":"y"}`, "a", upper), `{"\u0061":"X","A":"y"}`},
		{At(` {"a": [{"b": "x\"y"}, 3, null, {"b": 4}]} `, "a.#.b", upper), `{"a":[{"b":"X\"Y"},3,null,{"b":4}]}`},
		{At(`{"a":"x"}`, "a.#.b", upper), `{"a":"x"}`},
		{At(`{"a":1,"b":2}`, "a", func(string) string { return "" }), `{"b":2}`},
		{Set(`null`, `a"`, "1"), `{"a\"":1}`},
		{Set(`{"a":{}}`, "b", "1"), `{"a":{},"b":1}`},
		{Set(`{"a":1,"a":2}`, "a", "3"), `{"a":3,"a":3}`},
		{Set(`[]`, "a", "1"), `[]`},
	} {
		if c.got != c.want {
			t.Errorf("got %s, want %s", c.got, c.want)
		}
	}
}
