package funcs

import (
	"bytes"
	"fmt"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"

	"github.com/drover-infra/packer-plugin-drover/internal/spec"
)

// CheckDepth refuses an HCL file or template that nests past the limit. HCL's parser recurses
// without one. The error is a spec.Fault with the line.
func CheckDepth(text []byte, template bool) error {
	lex, signs := hclsyntax.LexConfig, []string{",", "=", "!", "-", "?", "(", "[", "{", "\n"}
	if template {
		lex, signs = hclsyntax.LexTemplate, []string{"(", "[", "{", "!"}
	}
	// Tokens take a hundred times the memory of their text, so a huge file is refused by its signs.
	count := 0
	for _, sign := range signs {
		count += bytes.Count(text, []byte(sign))
	}
	if count > spec.MaxValues {
		return spec.Fault{Problem: fmt.Sprintf("it has more than the limit of %d values", spec.MaxValues)}
	}
	tokens, _ := lex(text, "", hcl.InitialPos) // the parser reports these faults
	depth := 0
	for _, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen, hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			depth++
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenTemplateSeqEnd:
			depth = max(depth-1, 0)
		}
		if depth > spec.MaxDepth {
			return spec.Fault{Line: token.Range.Start.Line, Problem: fmt.Sprintf("it nests deeper than the limit of %d", spec.MaxDepth)}
		}
	}
	return nil
}
