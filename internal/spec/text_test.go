package spec

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestTextIsReadOrRefusedForItsEncoding(t *testing.T) {
	const clean = "a\nKöln\n"
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
		saved, _ := unicode.UTF16(order, mark).NewEncoder().String(text)
		return saved
	}
	for name, c := range map[string]struct{ saved, want string }{
		"UTF-8":                     {clean, clean},
		"UTF-8 with a mark":         {"\ufeff" + clean, clean},
		"UTF-16LE":                  {utf16(unicode.LittleEndian, unicode.UseBOM, clean), clean},
		"UTF-16BE":                  {utf16(unicode.BigEndian, unicode.UseBOM, clean), clean},
		"UTF-16 without a mark":     {utf16(unicode.LittleEndian, unicode.IgnoreBOM, "a"), "input:1: the encoding is not UTF-8"},
		"Windows-1252":              {"a\nK\xf6ln\n", "input:2: the encoding is not UTF-8"},
		"Windows-1252 after a mark": {"\ufeffK\xf6ln", "input:1: the encoding is not UTF-8"},
		"UTF-16 past the limit":     {"\xff\xfe" + strings.Repeat("a\x00", MaxInput/2), "input is over the limit"},
	} {
		text, err := Read(strings.NewReader(c.saved))
		got := string(text)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%s gave %.80q", name, got)
		}
	}
}

func TestASyntaxErrorQuotesNoSecret(t *testing.T) {
	for _, line := range []string{"password: *hunter2", "password: !hunter2", "password: !!hunter2", "password: &hunter2", "a: {token:hunter2, token:hunter2}"} {
		_, err := ParseYAML([]byte("name: a\n" + line))
		if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "line 2") {
			t.Errorf("%s gave %v", line, err)
		}
	}
	if _, err := ParseJSON([]byte(`{"token": tx}`)); err == nil || strings.Contains(err.Error(), "'") {
		t.Errorf("JSON gave %v", err)
	}
	got := HideTokens(`"ci@pve!a=hunter2" is no user; write USER@REALM!ID=SECRET`)
	if got != `"ci@pve!a=(sensitive)" is no user; write USER@REALM!ID=SECRET` {
		t.Errorf("got %s", got)
	}
}
