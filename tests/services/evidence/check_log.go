// Checks a signed log with Go's own implementation. Arguments: a verifier key, then files of sayso.log.v1 records,
// which must hold every entry, and of period exports.
package main

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type record struct {
	Checkpoint string
	Entries    [][]any
	Proofs     []struct {
		Index  int64
		Entry  []any
		Hashes tlog.RecordProof
	}
	Consistency *struct {
		OldSize int64 `json:"old_size"`
		Hashes  tlog.TreeProof
	}
}

type timedCheckpoint struct{ Note string }

// The members of sayso.period.v1 records that hold checkpoints and proofs.
type periodRecord struct {
	Record     string
	Checkpoint json.RawMessage
	FirstIndex int64            `json:"first_index"`
	EndIndex   int64            `json:"end_index"`
	LowerBound *timedCheckpoint `json:"lower_bound"`
	UpperBound *timedCheckpoint `json:"upper_bound"`
	RangeProof struct {
		Prefix      []tlog.Hash
		Consistency tlog.TreeProof
	} `json:"range_proof"`
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func decode[T any](document json.RawMessage) (value T) {
	must(0, json.Unmarshal(document, &value))
	return
}

func decodeLeaf(entry []any) []byte { return must(hex.DecodeString(entry[0].(string))) }

func main() {
	keys := note.VerifierList(must(note.NewVerifier(os.Args[1])))
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return
	})
	var documents []json.RawMessage
	var count int64
	for _, path := range os.Args[2:] {
		for decoder := json.NewDecoder(must(os.Open(path))); decoder.More(); {
			var document json.RawMessage
			must(0, decoder.Decode(&document))
			documents = append(documents, document)
			if decode[periodRecord](document).Record != "" {
				continue
			}
			for _, entry := range decode[record](document).Entries {
				stored = append(stored, must(tlog.StoredHashes(count, decodeLeaf(entry), reader))...)
				count++
			}
		}
	}
	roots, inclusions, consistencies, ranges := 0, 0, 0, 0
	openCheckpoint := func(text string) (size int64, root tlog.Hash) {
		lines := strings.Split(must(note.Open([]byte(text), keys)).Text, "\n")
		must(fmt.Sscan(lines[1], &size))
		root = must(tlog.ParseHash(lines[2]))
		if root != must(tlog.TreeHash(size, reader)) {
			log.Fatal("root hash mismatch at size ", size)
		}
		roots++
		return
	}
	var size int64
	var root tlog.Hash
	for _, document := range documents {
		period := decode[periodRecord](document)
		if period.Record == "checkpoint" {
			openCheckpoint(decode[timedCheckpoint](period.Checkpoint).Note)
			continue
		}
		logRecord := decode[record](document)
		if logRecord.Checkpoint != "" {
			size, root = openCheckpoint(logRecord.Checkpoint)
		}
		for _, proof := range logRecord.Proofs {
			must(0, tlog.CheckRecord(proof.Hashes, size, root, proof.Index, tlog.RecordHash(decodeLeaf(proof.Entry))))
			inclusions++
		}
		if consistency := logRecord.Consistency; consistency != nil {
			must(0, tlog.CheckTree(consistency.Hashes, size, root, consistency.OldSize, must(tlog.TreeHash(consistency.OldSize, reader))))
			consistencies++
		}
		if period.Record == "header" {
			for _, bound := range []*timedCheckpoint{period.LowerBound, period.UpperBound} {
				if bound != nil {
					openCheckpoint(bound.Note)
				}
			}
			checkRangeProof(period, size, root, reader)
			ranges++
		}
	}
	fmt.Println(roots, inclusions, consistencies, ranges)
}

func checkRangeProof(header periodRecord, size int64, root tlog.Hash, reader tlog.HashReader) {
	// tlog computes a root from exactly the hashes of the prefix, which it requests from left to right.
	prefixReader := tlog.HashReaderFunc(func([]int64) ([]tlog.Hash, error) { return header.RangeProof.Prefix, nil })
	if must(tlog.TreeHash(header.FirstIndex, prefixReader)) != must(tlog.TreeHash(header.FirstIndex, reader)) {
		log.Fatal("prefix mismatch at index ", header.FirstIndex)
	}
	endRoot := must(tlog.TreeHash(header.EndIndex, reader))
	must(0, tlog.CheckTree(header.RangeProof.Consistency, size, root, header.EndIndex, endRoot))
}
