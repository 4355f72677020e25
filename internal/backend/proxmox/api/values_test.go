package api

import (
	"slices"
	"strings"
	"testing"
)

func FuzzProps(f *testing.F) {
	for _, s := range []string{"vmbr0", "a,tag=5", "a=b", "a\nb", " a", "é;'\"$", "1.5G", "9007199254740991K", "9223372036854774784"} {
		f.Add("bridge", s)
		f.Add("", s)
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		read := ParseProps(value)
		if text, err := read.Format(); err == nil && !slices.Equal(ParseProps(text), slices.DeleteFunc(read, func(p Prop) bool { return p.Value == "" })) {
			t.Fatalf("%q was written back as %q", value, text)
		}
		if size, err := ParseSize(value); err == nil {
			if again, err := ParseSize(FormatSize(size)); size < 0 || err != nil || again < size-size>>50 {
				t.Fatalf("the size %q was read as %d and written as %s", value, size, FormatSize(size))
			}
		}
		want := Props{{key, value}, {"last", "1"}}
		text, err := want.Format()
		if got := ParseProps(text); err == nil && value != "" && !slices.Equal(got, want) {
			t.Fatalf("%q was written as %q and read as %q", want, text, got)
		}
	})
}

func FuzzParseUPID(f *testing.F) {
	f.Add(testUPID)
	f.Add("UPID:pve1:000028EA:1000491B3:6B2EABA1:imgcopy::root@pam:")
	f.Add("UPID:a:b:c:d:e:f")
	f.Fuzz(func(t *testing.T, s string) {
		if u, err := ParseUPID(s); err == nil && (!strings.HasPrefix(s, "UPID:"+u.Host+":") || !strings.HasSuffix(s, ":"+u.Type+":"+u.ID+":"+u.User+":") || strings.Contains(s, "/")) {
			t.Fatalf("%q read as %+v", s, u)
		}
	})
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]int64{"368K": 368 << 10, "1536M": 3 << 29, "10G": 10 << 30, "2048T": 2048 << 40} {
		if got, err := ParseSize(text); err != nil || got != want || FormatSize(got) != text {
			t.Errorf("%s: %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "G", "-1G", "1GB", "99999999999T"} {
		if _, err := ParseSize(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestNearestGrantDecides(t *testing.T) {
	p := Permissions{"/": {"VM.Audit": true, "VM.Clone": true}, "/vms/7": {"VM.Audit": false}, "/storage": {"Datastore.Audit": false}}
	for ask, want := range map[[2]string]bool{
		{"/vms/1", "VM.Clone"}: true, {"/vms/7", "VM.Clone"}: false, {"/vms/7", "VM.Audit"}: true,
		{"/storage/a", "Datastore.Audit"}: false, {"/storage/a", "VM.Audit"}: true,
	} {
		if p.Has(ask[0], ask[1]) != want {
			t.Errorf("%v: want %v", ask, want)
		}
	}
}
