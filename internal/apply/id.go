package apply

import (
	"encoding/json"
	"strconv"
)

// ID is a VM's id. Where the platform counts its VMs it is a number in JSON, as other modules expect.
type ID string

// MarshalJSON writes a number where it can.
func (id ID) MarshalJSON() ([]byte, error) {
	if n, err := strconv.Atoi(string(id)); err == nil && strconv.Itoa(n) == string(id) {
		return []byte(id), nil
	}
	return json.Marshal(string(id))
}

// UnmarshalJSON reads a number or a string.
func (id *ID) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, (*string)(id)) != nil {
		*id = ID(text)
	}
	return nil
}
