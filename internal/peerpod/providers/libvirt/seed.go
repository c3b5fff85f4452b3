package libvirt

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"
)

// This file writes ISO 9660 in memory. The libraries for it stage their files on disk,
// and user data holds keys. One directory of a few small files needs little code.

const (
	sectorSize = 2048
	// The sectors after the 16 that the format reserves.
	descriptorSector, terminatorSector, littlePathSector, bigPathSector, rootSector, firstFileSector = 16, 17, 18, 19, 20, 21
	// Linux reads ahead, and fails on an image that ends right after its last file.
	paddingSectors = 150

	fileFlags, folderFlags = 0, 2
)

// seedImage returns a volume labelled "cidata". Linux shows the names as they are given.
func seedImage(files map[string][]byte) []byte {
	root := slices.Concat(directoryRecord("\x00", rootSector, sectorSize, folderFlags),
		directoryRecord("\x01", rootSector, sectorSize, folderFlags))
	image := make([]byte, firstFileSector*sectorSize)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		root = append(root, directoryRecord(name+".;1", len(image)/sectorSize, len(files[name]), fileFlags)...)
		image = append(image, files[name]...)
		image = append(image, make([]byte, -len(image)&(sectorSize-1))...)
	}
	image = append(image, make([]byte, paddingSectors*sectorSize)...)
	copy(image[rootSector*sectorSize:], root)
	copy(image[terminatorSector*sectorSize:], "\xffCD001\x01")
	const pathTableSize = 10
	copy(image[littlePathSector*sectorSize:], []byte{1, 0, rootSector, 0, 0, 0, 1, 0})
	copy(image[bigPathSector*sectorSize:], []byte{1, 0, 0, 0, 0, rootSector, 0, 1})

	descriptor := image[descriptorSector*sectorSize:]
	for offset, value := range map[int][]byte{
		0: []byte("\x01CD001\x01"), 8: bytes.Repeat([]byte(" "), 32), 40: append([]byte("cidata"), bytes.Repeat([]byte(" "), 26)...),
		80: both32(len(image) / sectorSize), 120: both16(1), 124: both16(1), 128: both16(sectorSize), 132: both32(pathTableSize),
		140: {littlePathSector}, 151: {bigPathSector}, 156: directoryRecord("\x00", rootSector, sectorSize, folderFlags), 881: {1},
	} {
		copy(descriptor[offset:], value)
	}
	return image
}

func directoryRecord(name string, sector, size int, flags byte) []byte {
	epoch := []byte{70, 1, 1, 0, 0, 0, 0}
	record := slices.Concat([]byte{0, 0}, both32(sector), both32(size), epoch, []byte{flags, 0, 0}, both16(1),
		[]byte{byte(len(name))}, []byte(name))
	record = append(record, make([]byte, len(record)%2)...)
	record[0] = byte(len(record))
	return record
}

// The format writes most numbers in both byte orders.
func both16(n uint16) []byte {
	return binary.BigEndian.AppendUint16(binary.LittleEndian.AppendUint16(nil, n), n)
}

func both32(n int) []byte {
	return binary.BigEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, uint32(n)), uint32(n))
}
